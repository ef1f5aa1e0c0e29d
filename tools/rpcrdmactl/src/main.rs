// SPDX-License-Identifier: GPL-2.0

//! Shows and diagnoses NFS over RDMA. See rpcrdmactl(8).

#[forbid(unsafe_code)]
mod cli;
#[forbid(unsafe_code)]
mod connections;
#[forbid(unsafe_code)]
mod doctor;
#[forbid(unsafe_code)]
mod module;
#[forbid(unsafe_code)]
mod network;
#[forbid(unsafe_code)]
mod rails;
mod rdma;
#[forbid(unsafe_code)]
mod refusal;
#[forbid(unsafe_code)]
mod selftest;
#[forbid(unsafe_code)]
mod status;
#[forbid(unsafe_code)]
mod table;
#[forbid(unsafe_code)]
mod top;

use cli::{Action, Exit};
use std::{
    io::{self, Write},
    process::ExitCode,
};

fn main() -> ExitCode {
    let (action, json) = cli::parse();
    let out = &mut io::stdout().lock();
    let (exit, written) = match action {
        Action::Status { verbose } => status::run(out, json, verbose),
        Action::Top { interval, count } => top::run(out, json, interval, count),
        Action::Doctor(request) => doctor::run(out, json, &request),
        Action::Rails(request) => rails::run(out, json, &request),
        Action::Selftest(trial) => selftest::run(out, json, trial),
    };
    ExitCode::from(match written.and_then(|()| out.flush()) {
        // A reader that has seen enough is no error.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = writeln!(io::stderr(), "rpcrdmactl: cannot write: {error}");
            Exit::Unknown
        }
        _ => exit,
    } as u8)
}
