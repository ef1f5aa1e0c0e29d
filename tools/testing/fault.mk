# SPDX-License-Identifier: GPL-2.0
#
# The fault module, and the targets that break things with it.

.PHONY: fault-module soak bench-recovery

fault-module: lab-kernel
	@$(OFFLINE) mkdir -p build/$(KERNEL)/fault
	@$(LAB_KBUILD) M=/src/tools/testing/fault MO=/src/build/$(KERNEL)/fault modules
