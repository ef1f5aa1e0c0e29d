# SPDX-License-Identifier: GPL-2.0
#
# The targets that run in the lab. docs/testing.md describes them.

# The lab kernel that guests boot: stock, stable, debug or stable-debug.
KERNEL ?= stock
# The guest that make gdb attaches to. A test's are client and server.
GUEST ?= guest
MUTATIONS ?= 100000
SEED ?= 1
FUZZ_SECONDS ?= 1200

LAB := tools/testing/lab/enter
OFFLINE := $(LAB) --offline
# Debian's configuration names this compiler.
LAB_FLAGS = -s -j$(shell nproc) $(if $(filter %debug,$(KERNEL)),LLVM=1) \
	$(if $(filter stock,$(KERNEL)),CC=x86_64-linux-gnu-gcc-14)
# Builds modules for the lab's $(KERNEL): add M=.
LAB_KBUILD = $(OFFLINE) make $(LAB_FLAGS) -C /cache/$(KERNEL)/build
# Builds ours: add a folder, and $(LAB_FLAGS).
LAB_BUILD = $(OFFLINE) env KSRC=/cache/$(KERNEL)/debian/source.tar.xz \
	scripts/build-module /cache/$(KERNEL)/build
# The kernel that the command line names, if it names one.
NAMED_KERNEL = $(if $(filter command line,$(origin KERNEL)),$(KERNEL))
PROTO := --locked --manifest-path tools/testing/proto/Cargo.toml
# What cargo-fuzz would pass, less the sanitizers: the code under test has no unsafe.
FUZZ_FLAGS := -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
	-Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares

.PHONY: demo shell check test test-all test-debug test-suites lint soak fuzz fuzz-live mutants
.PHONY: bench bench-recovery bench-failover rust-analyzer rustdoc gdb
.PHONY: lab-kernel lab-module emulation-module fault-module strict-drivers lab-crates suite-programs
.PHONY: stable-modules arm64-modules lint-sources clippy-stock clippy-stable ganesha
.PHONY: pytest-check pytest-test pytest-all

# Debian keeps its stable kernel for years, and that needs the least set-up.
demo: ## Mount NFS over RDMA in QEMU, move files, and break the adapter
shell: ## Open a shell in a guest that has such a mount
demo shell:
	@$(MAKE) KERNEL=$(or $(NAMED_KERNEL),stable) lab-module fault-module $(if $(filter shell,$@),lab-crates)
	@$(OFFLINE) python3 -m demo --kernel $(or $(NAMED_KERNEL),stable) $(if $(filter shell,$@),--shell)

check: lint pytest-check ## Run the linters, the quick host tests, and one guest

test: $(if $(TEST),pytest-all,lint pytest-test) ## Run all that CI does; TEST=NAME picks any tests

test-all: lint pytest-all ## Run make test, the slow tests, all kernels, mutants, and a short soak and fuzz
	@$(MAKE) KERNEL=stable pytest-all
	@$(MAKE) test-debug
	@$(MAKE) soak KERNEL=stock ARGS='--faults 100 --seed 1'
	@$(MAKE) fuzz FUZZ_SECONDS=60
	@$(MAKE) mutants ARGS=

test-debug: ## Run KUnit and the guest tests under KASAN, lockdep and kmemleak
	@set -e; for kernel in $(or $(filter %debug,$(NAMED_KERNEL)),debug stable-debug); do \
		$(MAKE) KERNEL=$$kernel pytest-all; \
	done

test-suites: lab-module suite-programs ## Run nfstest_rdma, fsx and pjdfstest whole
	$(OFFLINE) env RPCRDMA_SUITES=whole pytest --kernel=$(KERNEL) --tier=all -v -s $(ARGS) \
		tools/testing/guest/test_suites.py

# On a first run these set up most of the lab, much of it on one processor each.
lint: ## Run rustfmt, clippy, ruff, mypy and shellcheck
	@printf '%s\n' lint-sources 'KERNEL=stock clippy-stock' 'KERNEL=stable clippy-stable' | \
		xargs -P 0 -L 1 $(MAKE)

lint-sources:
	@$(LAB) tools/testing/lab/lint

clippy-stock: lab-kernel
	@$(LAB_BUILD) build/$@ $(LAB_FLAGS) CLIPPY=1 W=e

# On the stand-in, clippy leaves the objects as they are, so it can share their folder.
clippy-stable: lab-kernel
	@$(LAB_BUILD) build/stable $(LAB_FLAGS) CLIPPY=1

soak: ## Inflict 1,000 faults on the stock kernel and 200 on the debug one; try ARGS=--help
	@set -e; for kernel in $(or $(NAMED_KERNEL),stock $(if $(filter -h --help,$(ARGS)),,debug)); do \
		$(MAKE) KERNEL=$$kernel lab-module fault-module; \
		$(OFFLINE) python3 -m outages.soak --kernel $$kernel $(ARGS); \
	done

fuzz: ## Fuzz the protocol code against its model for FUZZ_SECONDS
	@$(OFFLINE) mkdir -p build/corpus
	$(LAB) env RUSTFLAGS='$(FUZZ_FLAGS)' cargo run --quiet --release $(PROTO) \
		--target x86_64-unknown-linux-gnu --features libfuzzer-sys -- build/corpus \
		-artifact_prefix=build/ -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -verbosity=0 \
		-print_final_stats=1

fuzz-live: ## Send MUTATIONS=100000 mutated messages to each side, on the debug kernel
	@$(MAKE) KERNEL=$(or $(NAMED_KERNEL),debug) lab-module fault-module
	$(OFFLINE) env RPCRDMA_MUTATIONS=$(MUTATIONS) RPCRDMA_SEED=$(SEED) \
		pytest --kernel=$(or $(NAMED_KERNEL),debug) -v -s $(ARGS) \
		tools/testing/guest/conformance/test_mutations.py

mutants: lab-crates ## Check that the host tests notice each change that cargo-mutants makes to proto
	@$(LAB) tools/testing/lab/crates cargo-mutants@25.0.1
	@$(OFFLINE) tools/testing/proto/mutants $(ARGS)

ifdef MOUNT
bench:
	@PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=tools/testing python3 -m bench --mount '$(MOUNT)' $(ARGS)
else
bench: lab-module strict-drivers stable-modules lab-crates ## Measure beside the C module, or on the NFS mount MOUNT=; try ARGS=--help
	@$(OFFLINE) python3 -m bench $(ARGS)
endif

bench-recovery: lab-module fault-module ## Time each outage beside the C module; try ARGS=--help
	@$(OFFLINE) python3 -m outages.bench $(ARGS)

bench-failover: lab-module fault-module ## Time each loss of a rail, and its return; try ARGS=--help
	@$(OFFLINE) python3 -m outages.failover $(ARGS)

rust-analyzer: ## Write rust-project.json, for editors
rustdoc: ## Build the module's documentation, in build/rustdoc
rust-analyzer rustdoc:
	@$(MAKE) KERNEL=stock lab-module
	@$(OFFLINE) python3 -m develop $@

gdb: ## Attach gdb to a running GUEST that has the module loaded
	@$(OFFLINE) gdb -q -x "$$(ls -t build/$(or $(NAMED_KERNEL),*)/$(GUEST).gdb | head -n 1)" $(ARGS)

# The host's tests go first, since some of them start guests of their own. They choose their own
# kernels, and so run only with the default one.
ifeq ($(KERNEL),stock)
HOST_TESTS := tools/testing/host
pytest-test pytest-all: stable-modules
pytest-all: arm64-modules
endif
pytest-test pytest-all: strict-drivers
pytest-all: $(if $(filter %debug,$(KERNEL)),,suite-programs ganesha)
pytest-check pytest-test pytest-all: lab-module lab-crates
	$(OFFLINE) pytest --kernel=$(KERNEL) --tier=$(@:pytest-%=%) $(if $(TEST),-v -k '$(TEST)') \
		$(ARGS) $(HOST_TESTS) tools/testing/guest

lab-kernel:
	@$(LAB) tools/testing/lab/kernel $(KERNEL)

lab-module: lab-kernel $(if $(filter arm64%,$(KERNEL)),,emulation-module)
	@echo 'lab: building rpcrdma.ko for the $(KERNEL) kernel'
	@$(LAB_BUILD) build/$(KERNEL) $(LAB_FLAGS)

emulation-module fault-module: %-module: lab-kernel
	@$(OFFLINE) mkdir -p build/$(KERNEL)/$*
	@$(OFFLINE) cp -rsf /src/tools/testing/$* build/$(KERNEL)
	@$(LAB_KBUILD) M=/src/build/$(KERNEL)/$* modules

strict-drivers: fault-module build/$(KERNEL)/strict/Kbuild
	@echo 'lab: building the strict rxe and siw for the $(KERNEL) kernel'
	@$(LAB_KBUILD) M=/src/build/$(KERNEL)/strict \
		KBUILD_EXTRA_SYMBOLS=/src/build/$(KERNEL)/fault/Module.symvers modules

build/%/strict/Kbuild: tools/testing/fault/drivers/prepare tools/testing/lab/mends.sh
	@$(OFFLINE) $< $* $(@D)

stable-modules:
	@$(MAKE) KERNEL=stable lab-module fault-module

arm64-modules:
	@$(LAB) tools/testing/lab/arm64-userland
	@$(MAKE) KERNEL=arm64 lab-module fault-module
	@$(MAKE) KERNEL=arm64-16k lab-module fault-module

# The tests have no network.
lab-crates:
	@$(LAB) cargo fetch --quiet $(PROTO)
	@$(LAB) cargo fetch --quiet --locked --manifest-path tools/rpcrdmactl/Cargo.toml
	@$(LAB) cargo build --quiet --locked --release --manifest-path tools/rpcrdmactl/Cargo.toml

suite-programs:
	@$(LAB) tools/testing/lab/crates fsx@0.3.2 pjdfstest@0.2.2

ganesha:
	@$(LAB) tools/testing/lab/ganesha
