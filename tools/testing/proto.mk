# SPDX-License-Identifier: GPL-2.0

FUZZ_SECONDS ?= 1200

# What cargo-fuzz would pass, less the sanitizers: the code under test has no unsafe.
FUZZ_FLAGS := -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
	-Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares

.PHONY: fuzz
fuzz: ## Fuzz the protocol code against its model for FUZZ_SECONDS
	@$(OFFLINE) mkdir -p build/corpus
	$(LAB) env RUSTFLAGS='$(FUZZ_FLAGS)' cargo run --quiet --locked --release \
		--target x86_64-unknown-linux-gnu --features libfuzzer-sys \
		--manifest-path tools/testing/proto/Cargo.toml -- build/corpus -artifact_prefix=build/ \
		-max_total_time=$(FUZZ_SECONDS) -max_len=2048 -verbosity=0 -print_final_stats=1
