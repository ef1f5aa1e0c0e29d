# SPDX-License-Identifier: GPL-2.0
#
# The fault module, and the targets that break things with it.

.PHONY: fault-module soak bench-recovery

fault-module: lab-kernel
	@$(OFFLINE) mkdir -p build/$(KERNEL)/fault
	@$(LAB_KBUILD) M=/src/tools/testing/fault MO=/src/build/$(KERNEL)/fault modules

# A KERNEL= on the command line picks one of the two.
soak: ## Inflict 1,000 faults on the stock kernel and 200 on the debug one; try ARGS=--help
ifeq ($(origin KERNEL),command line)
	@$(MAKE) lab-module fault-module
	@$(OFFLINE) python3 -m outages.soak --kernel $(KERNEL) $(ARGS)
else
	@$(MAKE) KERNEL=stock soak
	@$(if $(filter -h --help,$(ARGS)),,$(MAKE) KERNEL=debug soak)
endif

bench-recovery: lab-module fault-module ## Time each outage beside the C module; try ARGS=--help
	@$(OFFLINE) python3 -m outages.bench $(ARGS)
