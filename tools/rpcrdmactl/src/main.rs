// SPDX-License-Identifier: GPL-2.0

//! Shows and diagnoses NFS over RDMA. See rpcrdmactl(8).

#[forbid(unsafe_code)]
mod adapters;
#[forbid(unsafe_code)]
mod check;
#[forbid(unsafe_code)]
mod cli;
#[forbid(unsafe_code)]
mod connections;
#[forbid(unsafe_code)]
mod doctor;
#[forbid(unsafe_code)]
mod figures;
#[forbid(unsafe_code)]
mod histogram;
#[forbid(unsafe_code)]
mod machine;
#[forbid(unsafe_code)]
mod metrics;
#[forbid(unsafe_code)]
mod module;
#[forbid(unsafe_code)]
mod mounts;
#[forbid(unsafe_code)]
mod network;
#[forbid(unsafe_code)]
mod rails;
mod rdma;
#[forbid(unsafe_code)]
mod refusal;
#[forbid(unsafe_code)]
mod report;
#[forbid(unsafe_code)]
mod selftest;
#[forbid(unsafe_code)]
mod snapshot;
#[forbid(unsafe_code)]
mod status;
#[forbid(unsafe_code)]
mod table;
#[forbid(unsafe_code)]
mod text;
#[forbid(unsafe_code)]
mod top;

use cli::{Action, Exit};
use std::{
    io::{self, Write},
    process::ExitCode,
};

fn main() -> ExitCode {
    // The user's own may have a folder on a mount that is dead.
    std::env::set_var("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    let (action, json) = cli::parse();
    let out = &mut io::stdout().lock();
    let (exit, written) = match action {
        Action::Status(request) => status::run(out, json, &request),
        Action::Top(request) => top::run(out, json, &request),
        Action::Check(request) => check::run(out, json, request),
        Action::Metrics { output } => metrics::run(out, output.as_deref()),
        Action::Report { output } => report::run(out, json, output.as_deref()),
        Action::Completion(shell) => (Exit::Fine, out.write_all(&cli::completion(shell))),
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
