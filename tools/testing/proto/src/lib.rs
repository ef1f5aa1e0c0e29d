// SPDX-License-Identifier: GPL-2.0

//! The module's `proto`, from the same files, with a model to compare it with.

#[path = "../../../../rust"]
#[allow(dead_code, reason = "the module uses more of it than the oracle does")]
mod module {
    pub(crate) mod proto;
}

mod model;
mod oracle;
#[cfg(test)]
mod tests;

use module::proto;

pub use oracle::check;
