// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl doctor`.
//!
//! `host` and `probe` gather facts. `local` and `remote` judge them, and do no I/O. `rails`
//! has them do that for each way to a server.

mod evidence;
mod finding;
pub mod host;
mod installed;
mod local;
mod null;
mod probe;
mod rails;
mod remote;
#[cfg(test)]
mod tests;

use crate::{
    cli::{Exit, Request},
    module::Module,
    network, table,
};
use finding::{Findings, Problem};
use std::{
    io::{self, Write},
    time::Instant,
};

/// The port that IANA assigned to NFS over RDMA.
const STANDARD_PORT: u16 = 20049;

fn examine(found: &mut Findings, module: &Module, request: &Request) -> Result<(), Problem> {
    let clock = probe::Clock::new(Instant::now(), request.timeout);
    let installed = installed::Installed::read();
    let loaded = local::module(found, module, installed.rpcrdma.is_some());
    installed.judge(found, module);
    loaded?;
    let ports = host::ports();
    local::ports(found, &ports)?;
    rails::subnets(found, &network::adapters());
    let Some(name) = &request.server else {
        return local::listeners(found, &host::nfsd(module), request.port);
    };
    let port = request.port.unwrap_or(STANDARD_PORT);
    let server = remote::address(found, name, probe::look_up(name, port, clock))?;
    rails::examine(found, server, &ports, clock)
        .unwrap_or_else(|| rails::try_path(found, server, None, &ports, clock))
}

pub fn run(out: &mut impl Write, json: bool, request: &Request) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let mut found = Findings::default();
    let problem = examine(&mut found, &module, request).err();
    let written = match json {
        true => writeln!(out, "{}", found.to_json(&module, problem.as_ref())),
        false => write!(out, "{}", found.render(problem.as_ref(), table::screen().0)),
    };
    (problem.map_or(Exit::Fine, |problem| problem.exit), written)
}
