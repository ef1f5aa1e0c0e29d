// SPDX-License-Identifier: GPL-2.0

//! The rails of each server: what the administrator has listed, and which of them work.
//!
//! The decisions are in [`crate::proto::rails`]. Each file imports only from those above it:
//!
//! | File | Job |
//! |---|---|
//! | `report` | what became of a connection over a rail |
//! | `check` | a connection that only finds that out |
//! | `rail` | one rail's health, log lines and status |
//! | `roster` | one server's rails, and the transports that use them; `roster/evidence` judges the rails |
//! | `group` | a roster's lock, and the worker that starts its checks |
//! | `table` | all groups, and their files in `/proc` |
//!
//! The locks, from the outside in, are the registry's or an endpoint's, a transport's `routing`,
//! the table's and a group's.

mod check;
mod group;
mod rail;
mod report;
mod roster;
mod table;

pub(super) use self::{
    group::Group,
    report::{
        Report,
        Stage, //
    },
    roster::{
        Outlook,
        Roster,
        User, //
    },
    table::{
        Registration,
        Table, //
    }, //
};
