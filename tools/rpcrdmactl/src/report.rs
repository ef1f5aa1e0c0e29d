// SPDX-License-Identifier: GPL-2.0

//! `rpcrdmactl report`: one file for a bug report.

use crate::{
    adapters,
    cli::{Exit, Request, Target},
    connections, doctor, machine,
    module::Module,
    mounts,
    network::names,
    refusal::Refusal,
    text::{self, attribute, printable},
};
use serde_json::json;
use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

const STATUS_FILES: [&str; 6] = [
    "connections",
    "mounts",
    "clients",
    "departures",
    "rails",
    "rail_states",
];
const NFSD_FILES: [&str; 4] = ["threads", "versions", "portlist", "pool_stats"];

/// The beginnings of the kernel's messages that bear on NFS over RDMA.
const LOGGERS: [&str; 7] = [
    "rpcrdma", "svcrdma", "nfs:", "NFS:", "nfsd:", "NFSD:", "RPC:",
];

/// What a program prints, or why it could not.
fn output(program: &str, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new(program).args(arguments).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim(),
        )),
    }
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(lines).join("\n")
}

fn versions(module: &Module) -> String {
    let release = text::read("/etc/os-release").unwrap_or_default();
    let system = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let nfs_utils =
        output("mount.nfs", &["-V"]).unwrap_or_else(|error| format!("mount.nfs: {error}"));
    lines([
        format!("rpcrdmactl {}", env!("CARGO_PKG_VERSION")),
        module.to_string(),
        format!("Linux {}", machine::kernel()),
        system.unwrap_or_default().trim_matches('"').into(),
        nfs_utils,
    ])
}

fn settings() -> String {
    let of = |folder: &'static str| {
        let path = Path::new("/proc/sys").join(folder);
        let is_ours = move |name: &String| name.starts_with("rdma_") || folder != "sunrpc";
        names(&path)
            .into_iter()
            .filter(is_ours)
            .filter_map(move |name| {
                Some(format!(
                    "{}.{name} = {}",
                    folder.replace('/', "."),
                    attribute(path.join(&name))?
                ))
            })
    };
    lines(of("sunrpc").chain(of("sunrpc/svc_rdma")))
}

fn adapter(port: &adapters::Port) -> String {
    let counters = port
        .counters()
        .into_iter()
        .map(|(name, count)| format!("{name} = {count}"));
    lines(
        [adapters::describe(port).to_string()]
            .into_iter()
            .chain(counters),
    )
}

fn log() -> io::Result<String> {
    let all = output("dmesg", &[])?;
    let is_ours = |line: &&str| {
        let message = line.split_once("] ").map_or(*line, |(_, message)| message);
        LOGGERS.iter().any(|logger| message.starts_with(logger))
    };
    Ok(lines(all.lines().filter(is_ours).map(String::from)))
}

fn compose(module: &Module) -> String {
    let mounts = mounts::over_rdma().map(|mounts| {
        lines(mounts.iter().map(|mount| {
            printable(&format!(
                "{} on {} ({})",
                mount.source,
                mount.point(),
                mount.options
            ))
        }))
    });
    let mut sections = vec![
        ("versions".into(), Ok(versions(module))),
        ("settings".into(), Ok(settings())),
        ("mounts".to_owned(), mounts),
    ];
    sections.extend(STATUS_FILES.map(|name| {
        (
            format!("{}/{name}", connections::FOLDER),
            connections::read_file(name),
        )
    }));
    sections.extend(NFSD_FILES.map(|name| {
        let text = doctor::nfsd::control_file(name, Duration::from_secs(2));
        (
            format!("/proc/fs/nfsd/{name}"),
            text.map_err(|answer| io::Error::other(format!("{answer:?}"))),
        )
    }));
    sections.extend(
        adapters::ports()
            .iter()
            .map(|port| (format!("adapter {port}"), Ok(adapter(port)))),
    );
    sections.push(("log".into(), log()));
    // It comes last, so that the figures above are from before its calls.
    let request = Request {
        target: Target::Host,
        port: None,
        timeout: Duration::from_secs(8),
        watch: Duration::ZERO,
    };
    sections.push((
        "doctor".into(),
        Ok(doctor::examine(module, &request).render(usize::MAX)),
    ));
    lines(sections.into_iter().map(|(title, body)| {
        let body = body.unwrap_or_else(|error| format!("(not available: {error})"));
        format!(
            "== {}\n{}\n",
            printable(&title),
            lines(body.lines().map(printable))
        )
    }))
}

/// Only its owner may read the file, since it names every client. The default is not in the
/// working directory, which may be on the mount that is dead.
fn create(path: Option<&Path>) -> io::Result<(File, PathBuf)> {
    match path {
        Some(path) => Ok((
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(path)?,
            path.into(),
        )),
        None => Ok(tempfile::Builder::new()
            .prefix("rpcrdma-report-")
            .suffix(".txt")
            .tempfile_in("/var/tmp")?
            .keep()?),
    }
}

pub fn run(out: &mut impl Write, json: bool, output: Option<&Path>) -> (Exit, io::Result<()>) {
    let module = Module::loaded();
    let saved = create(output)
        .and_then(|(mut file, path)| file.write_all(compose(&module).as_bytes()).map(|()| path));
    let path = match saved {
        Ok(path) => path.to_string_lossy().into_owned(),
        Err(error) => {
            return Refusal::of_file("write", output.unwrap_or(Path::new("/var/tmp")), &error)
                .report(out, json, &module)
        }
    };
    let written = match json {
        true => writeln!(
            out,
            "{}",
            json!({ "module": module.to_json(), "file": path })
        ),
        false => writeln!(
            out,
            "Wrote {}. It names addresses and mount points, so read it before you send it.",
            printable(&path)
        ),
    };
    (Exit::Fine, written)
}
