// SPDX-License-Identifier: GPL-2.0

//! The lines that the module has, and the states of their rails.

use super::line::{Entry, Line, LineError, Options, Rail};
use crate::{
    connections::Row,
    module::Module,
    refusal::{Refusal, Result},
};
use std::{fmt, fs, net::IpAddr};

const LINES: &str = "/proc/fs/rpcrdma/rails";
const STATES: &str = "/proc/fs/rpcrdma/rail_states";

/// A line as the module takes it. It has at least one entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub entries: Vec<Entry>,
    pub options: Options,
}

impl Listed {
    pub fn parse(text: &str) -> std::result::Result<Self, LineError<'_>> {
        let line = Line::parse(text)?;
        Ok(Self {
            entries: line.entries().collect(),
            options: line.options,
        })
    }

    pub fn server(&self) -> IpAddr {
        self.entries[0].rail.destination
    }

    /// Drains the rails that `present` has drained, unless that would leave none.
    pub fn keeping_drains(&self, present: &[Self]) -> Self {
        let same = present.iter().filter(|line| line.server() == self.server());
        let drained = Vec::from_iter(
            same.flat_map(|line| &line.entries)
                .filter(|entry| entry.is_drained),
        );
        let mut line = self.clone();
        for entry in &mut line.entries {
            entry.is_drained |= drained.iter().any(|other| other.rail == entry.rail);
        }
        match line.entries.iter().all(|entry| entry.is_drained) {
            true => self.clone(),
            false => line,
        }
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = Vec::from_iter(self.entries.iter().map(Entry::to_string));
        write!(f, "{}{}", entries.join(" "), self.options)
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path)
        .map_err(|error| Refusal::of_module_file(&Module::loaded(), "read", path, &error))
}

fn write(line: impl fmt::Display) -> Result<()> {
    fs::write(LINES, format!("{line}\n"))
        .map_err(|error| Refusal::of_module_file(&Module::loaded(), "write", LINES, &error))
}

pub fn lines() -> Result<Vec<Listed>> {
    let parse = |text| {
        Listed::parse(text).map_err(|why| Refusal::new("unreadable", format!("{LINES}: {why}")))
    };
    read(LINES)?.lines().map(parse).collect()
}

pub fn states() -> Result<Vec<Row>> {
    Ok(read(STATES)?.lines().map(Row::parse).collect())
}

pub fn state_of(states: &[Row], server: IpAddr, rail: Rail) -> Option<&Row> {
    let key = [server.to_string(), rail.to_string()];
    states
        .iter()
        .find(|row| [row.text("server"), row.text("rail")] == key)
}

/// An adapter that is being serviced stays out of use, if it is drained in `present`.
pub fn set(lines: &[Listed], present: &[Listed]) -> Result<()> {
    lines
        .iter()
        .try_for_each(|line| write(line.keeping_drains(present)))
}

pub fn remove(mut servers: impl Iterator<Item = IpAddr>) -> Result<()> {
    servers.try_for_each(|server| write(format_args!("remove {server}")))
}
