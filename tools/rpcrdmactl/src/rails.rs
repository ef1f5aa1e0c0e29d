// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl rails`.
//!
//! `file` has the lines as people write them, `expand` turns those into addresses, and `live` gives
//! them to the module.

mod expand;
mod file;
#[path = "../../../rust/proto/rails/line.rs"]
#[allow(dead_code, reason = "the module uses more of it")]
pub mod line;
pub mod live;
pub mod show;
#[cfg(test)]
mod tests;

use crate::{
    cli::{Exit, RailsAction, RailsRequest},
    connections::Row,
    doctor::host,
    module::Module,
    network::{self, Adapter},
    refusal::{Refusal, Result},
};
use expand::ThisHost;
use file::File;
use line::Rail;
use live::Listed;
use serde_json::json;
use std::{
    io::{self, Write},
    net::IpAddr,
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// Makes the module's lines those of the file. Without a file, they stay as they are.
fn apply(path: &Path) -> Result<()> {
    let file = File::read(path)?;
    let wanted = file.expand(&ThisHost::default())?;
    let present = live::lines()?;
    live::set(&wanted, &present)?;
    let is_wanted = |server: &IpAddr| wanted.iter().any(|line| line.server() == *server);
    let surplus = present
        .iter()
        .map(Listed::server)
        .filter(|server| !is_wanted(server));
    live::remove(surplus.filter(|_| file.exists()))
}

/// Gives the server `name` the line `text`, or none. The file comes first, since it is the likelier
/// to refuse.
fn change(request: &RailsRequest, name: &str, text: Option<&str>, temporary: bool) -> Result<()> {
    let host = ThisHost::default();
    let bad = |why| Refusal::new("bad-line", why);
    let lines = text
        .map_or(Ok(Vec::new()), |text| expand::line(text, &host))
        .map_err(bad)?;
    let present = match Module::loaded() {
        Module::Absent if !temporary => None,
        _ => Some(live::lines()?),
    };
    // A name that no longer resolves can still be taken out of the file.
    let servers = expand::servers(name, &host).unwrap_or_default();
    let was_saved = !temporary && File::edit(&request.file, name, &servers, text, &host)?;
    let listed = present.iter().flatten().map(Listed::server);
    let listed = Vec::from_iter(listed.filter(|server| servers.contains(server)));
    match (text, present) {
        (Some(_), Some(present)) => live::set(&lines, &present),
        (Some(_), None) => Ok(()),
        (None, _) if was_saved || !listed.is_empty() => live::remove(listed.into_iter()),
        (None, _) => Err(Refusal::new(
            "no-such-rail",
            format!("{name:?} has no line"),
        )),
    }
}

/// Whether a rail has that address at either end, or goes through that device or interface.
fn is_meant(what: &str, rail: Rail, state: Option<&Row>, adapters: &[Adapter]) -> bool {
    let learnt = state.and_then(|row| row.text("source").parse().ok());
    let routed = || {
        Some(
            host::source((rail.destination, 1).into(), None)
                .ok()?
                .address
                .ip(),
        )
    };
    let source = rail.source.or(learnt).or_else(routed);
    match what.parse::<IpAddr>() {
        Ok(address) => rail.destination == address || source == Some(address),
        Err(_) => {
            let mut own = adapters
                .iter()
                .filter(|adapter| Some(adapter.address) == source);
            state.is_some_and(|row| row.get("device") == what)
                || own.any(|adapter| adapter.device == what || adapter.interface == what)
        }
    }
}

/// Sets or clears the mark on each rail that `what` names, and returns those with their servers.
fn mark(what: &str, is_drained: bool) -> Result<Vec<(IpAddr, Rail)>> {
    let (mut lines, states, adapters) = (live::lines()?, live::states()?, network::adapters());
    let mut marked = Vec::new();
    for line in &mut lines {
        let server = line.server();
        for entry in &mut line.entries {
            if is_meant(
                what,
                entry.rail,
                live::state_of(&states, server, entry.rail),
                &adapters,
            ) {
                entry.is_drained = is_drained;
                marked.push((server, entry.rail));
            }
        }
        if line.entries.iter().all(|entry| entry.is_drained) {
            let message = format!("server {server} would have no rail left; add another first");
            return Err(Refusal::new("last-rail", message));
        }
    }
    if marked.is_empty() {
        let message = format!("no rail has the address, device or interface {what:?}");
        return Err(Refusal::new("no-such-rail", message));
    }
    live::set(&lines, &[])?;
    Ok(marked)
}

fn drain(what: &str, timeout: Duration) -> Result<()> {
    let (marked, deadline) = (mark(what, true)?, Instant::now() + timeout);
    loop {
        let states = live::states()?;
        let rows = marked
            .iter()
            .filter_map(|(server, rail)| live::state_of(&states, *server, *rail));
        match rows.filter_map(|row| row.number("connections")).sum() {
            0_u64 => return Ok(()),
            left if Instant::now() >= deadline => {
                let message = format!(
                    "connections left: {left}; each goes when its calls have been answered, if \
                     another rail is live"
                );
                return Err(Refusal::new("still-in-use", message));
            }
            _ => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn carry_out(request: &RailsRequest, module: &Module, json: bool) -> Result<String> {
    match &request.action {
        RailsAction::Show => {}
        RailsAction::Check => {
            let lines = File::read(&request.file)?.expand(&ThisHost::default())?;
            let lines = lines.iter().map(Listed::to_string);
            return Ok(match json {
                true => format!(
                    "{}\n",
                    json!({ "module": module.to_json(), "lines": Vec::from_iter(lines) })
                ),
                false => lines.map(|line| line + "\n").collect(),
            });
        }
        RailsAction::Apply => apply(&request.file)?,
        RailsAction::Set { text, temporary } => {
            let name = expand::words(text).next().unwrap_or_default();
            change(request, name, Some(text), *temporary)?
        }
        RailsAction::Remove { server, temporary } => change(request, server, None, *temporary)?,
        RailsAction::Drain { what, timeout } => drain(what, *timeout)?,
        RailsAction::Resume { what } => mark(what, false).map(drop)?,
    }
    show::report(&request.file, module, json)
}

pub fn run(out: &mut impl Write, json: bool, request: &RailsRequest) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    match carry_out(request, &module, json) {
        Ok(text) => (Exit::Fine, out.write_all(text.as_bytes())),
        Err(refusal) => refusal.report(out, json, &module),
    }
}
