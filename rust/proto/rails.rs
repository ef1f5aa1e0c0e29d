// SPDX-License-Identifier: GPL-2.0

//! The decisions of a client that has several ways to one server. `docs/rails.md` is the manual.

pub(crate) mod greeting;
pub(crate) mod health;
pub(crate) mod line;
pub(crate) mod placement;
