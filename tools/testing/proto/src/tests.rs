// SPDX-License-Identifier: GPL-2.0

mod batching;
mod greeting;
mod messages;
mod nfs;
mod pacing;
mod rail_lines;
mod rails;
mod round_trip;
mod timing;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded() -> Config {
    let default = Config::default();
    Config {
        cases: default.cases.max(1000),
        failure_persistence: None,
        rng_seed: match default.rng_seed {
            RngSeed::Random => RngSeed::Fixed(8166),
            chosen => chosen,
        },
        ..default
    }
}
