// SPDX-License-Identifier: GPL-2.0

//! Coverage-guided fuzzing of `proto` against the model.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rpcrdma_proto::check(bytes));
