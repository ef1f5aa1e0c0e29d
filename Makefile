# SPDX-License-Identifier: GPL-2.0
#
# `make help` lists the targets. The rules for the module itself are in Kbuild.

KDIR ?= /lib/modules/$(shell uname -r)/build
# The lab kernel that guests boot: stock or debug.
KERNEL ?= stock

# Where the kernel's Rust metadata is made, if KDIR lacks it.
METADATA = $(if $(wildcard $(KDIR)/rust/libkernel.rmeta),,$(CURDIR)/build/metadata)
TOOLCHAIN = $(if $(LLVM),,$(shell grep -qs '^CONFIG_CC_IS_CLANG=y' \
	'$(KDIR)/include/config/auto.conf' && echo LLVM=1))

LAB := tools/testing/lab/enter
OFFLINE := $(LAB) --offline
# Builds modules for the lab's $(KERNEL): add M= and MO=.
LAB_KBUILD = $(OFFLINE) make -s -j$(shell nproc) -C /cache/$(KERNEL)/build \
	$(if $(filter debug,$(KERNEL)),LLVM=1,CC=x86_64-linux-gnu-gcc-14)
PYTEST = $(OFFLINE) pytest --kernel=$(KERNEL) $(if $(TEST)$(SLOW),--slow) \
	$(if $(TEST),-v -k '$(TEST)') $(ARGS)

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: module demo shell test test-debug test-all lint bench clean help
.PHONY: lab-kernel lab-module fault-module guest-tests host-tests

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

demo: lab-module fault-module ## Mount NFS over RDMA in QEMU, move files, and break the adapter
	@$(OFFLINE) python3 -m demo --kernel $(KERNEL)

shell: lab-module ## Open a shell in a guest that has such a mount
	@$(OFFLINE) python3 -m demo --kernel $(KERNEL) --shell

ifdef TEST
test: lab-module fault-module
	$(PYTEST) tools/testing/host tools/testing/guest
else
test: lint host-tests guest-tests ## Run the linters, host tests and guest tests; TEST=NAME picks some
endif

test-debug: ## Run KUnit and the guest tests under KASAN, lockdep and kmemleak
	@$(MAKE) KERNEL=debug SLOW=1 guest-tests

test-all: ## Run make test with its slow tests, and make test-debug
	@$(MAKE) SLOW=1 test
	@$(MAKE) test-debug

lint: lab-kernel ## Run rustfmt, clippy, ruff, mypy and shellcheck
	@$(LAB) tools/testing/lab/lint
	@$(OFFLINE) mkdir -p build/clippy-$(KERNEL)
	$(LAB_KBUILD) M=/src MO=/src/build/clippy-$(KERNEL) CLIPPY=1 W=e modules

ifdef MOUNT
bench:
	@PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=tools/testing python3 -m bench --mount '$(MOUNT)' $(ARGS)
else
bench: lab-module fault-module ## Measure beside the C module, or on the NFS mount MOUNT=; try ARGS=--help
	@$(OFFLINE) python3 -m bench $(ARGS)
endif

clean: ## Remove what was built here, and keep the lab's cache
	rm -rf build rpcrdma.ko 2>/dev/null || $(OFFLINE) rm -rf build rpcrdma.ko

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | \
		awk -F'|' '{ printf "  make %-16s%s\n", $$1, $$2 }'

lab-kernel:
	@$(LAB) tools/testing/lab/kernel $(KERNEL)

lab-module: lab-kernel
	@echo 'lab: building rpcrdma.ko for the $(KERNEL) kernel'
	@$(OFFLINE) mkdir -p build/$(KERNEL)
	@$(LAB_KBUILD) M=/src MO=/src/build/$(KERNEL) modules

host-tests: lab-module fault-module
	$(LAB) cargo test --locked --manifest-path tools/testing/proto/Cargo.toml
	$(OFFLINE) pytest $(ARGS) tools/testing/host

guest-tests: lab-module fault-module
	$(PYTEST) tools/testing/guest

include scripts/install.mk
include $(wildcard tools/testing/*.mk)
