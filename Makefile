# SPDX-License-Identifier: GPL-2.0
#
# `make help` lists the targets. The rules for the module itself are in Kbuild, and those
# that run in QEMU in tools/testing/targets.mk.

KDIR ?= /lib/modules/$(shell uname -r)/build

# Where the kernel's Rust metadata is made, if KDIR lacks it.
METADATA = $(if $(wildcard $(KDIR)/rust/libkernel.rmeta),,$(CURDIR)/build/metadata)
TOOLCHAIN = $(if $(LLVM),,$(shell grep -qs '^CONFIG_CC_IS_CLANG=y' \
	'$(KDIR)/include/config/auto.conf' && echo LLVM=1))

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: module clean help

# Objects go under build/, because kbuild refuses MO= once it has built in place.
module: ## Build rpcrdma.ko against KDIR, by default the running kernel's tree
	@test -f '$(KDIR)/include/config/auto.conf' || { \
		echo '$(KDIR) is not a prepared kernel tree. Install the headers of' \
			'Linux 7.3 (Debian: linux-headers-RELEASE), name a tree with KDIR=, or try make demo.' >&2; \
		exit 1; }
	@mkdir -p build/module
	$(if $(METADATA),+@KSRC='$(KSRC)' scripts/rust-metadata '$(KDIR)' '$(METADATA)' $(TOOLCHAIN))
	$(MAKE) -C '$(KDIR)' $(if $(METADATA),O='$(METADATA)') M='$(CURDIR)' \
		MO='$(CURDIR)/build/module' $(TOOLCHAIN) modules
	cp build/module/rpcrdma.ko rpcrdma.ko

clean: ## Remove what was built here, and keep the lab's cache
	rm -rf build rpcrdma.ko 2>/dev/null || $(OFFLINE) rm -rf build rpcrdma.ko

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | \
		awk -F'|' '{ printf "  make %-16s%s\n", $$1, $$2 }'

include scripts/install.mk
include $(wildcard tools/testing/targets.mk)
