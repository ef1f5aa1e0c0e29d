// SPDX-License-Identifier: GPL-2.0

//! The command line and the exit codes.

use clap::{error::ErrorKind, value_parser, Arg, ArgAction, ArgMatches, Command, ValueHint};
use clap_complete::Shell;
use std::{path::PathBuf, time::Duration};

/// clap exits with 2 for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Fine = 0,
    /// For `check`, one that is only a warning.
    Problem = 1,
    /// Only from `check`.
    Critical = 2,
    /// The program itself lacks something that it needs to find out.
    Unknown = 3,
}

pub enum Action {
    Status(StatusRequest),
    Top(TopRequest),
    Check(CheckRequest),
    Metrics { output: Option<PathBuf> },
    Report { output: Option<PathBuf> },
    Completion(Shell),
    Doctor(Request),
    Rails(RailsRequest),
    Selftest(Trial),
}

pub struct StatusRequest {
    pub path: Option<PathBuf>,
    pub is_verbose: bool,
    pub with_all: bool,
}

pub struct TopRequest {
    pub path: Option<PathBuf>,
    pub interval: Duration,
    pub count: Option<u64>,
}

pub struct CheckRequest {
    pub paths: Vec<PathBuf>,
    pub is_passive: bool,
    pub timeout: Duration,
}

pub struct RailsRequest {
    pub action: RailsAction,
    pub file: PathBuf,
}

pub enum RailsAction {
    Show,
    Check,
    Apply,
    Set { text: String, temporary: bool },
    Remove { server: String, temporary: bool },
    Drain { what: String, timeout: Duration },
    Resume { what: String },
}

/// What `doctor` is to examine.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Host,
    Server {
        name: String,
        export: Option<String>,
    },
    Mount(PathBuf),
}

pub struct Request {
    pub target: Target,
    pub port: Option<u16>,
    pub watch: Duration,
    pub timeout: Duration,
}

/// What `selftest` is to try.
pub struct Trial {
    pub folder: PathBuf,
    pub break_connection: bool,
    /// How long the mount may leave one step unanswered.
    pub timeout: Duration,
}

fn seconds(name: &'static str, short: char, least: f64, default: &'static str) -> Arg {
    let parse = move |text: &str| match text.parse() {
        Ok(seconds) if (least..=86400.0).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("expected seconds from {least} to 86400")),
    };
    let arg = Arg::new(name).short(short).long(name);
    arg.value_name("SECONDS")
        .value_parser(parse)
        .default_value(default)
}

/// A path, or a server as mount takes it, with or without its export.
fn target(text: &str) -> Result<Target, &'static str> {
    if text.starts_with(['/', '.']) {
        return Ok(Target::Mount(text.into()));
    }
    let (host, export) = text.split_once(":/").map_or((text, None), |(host, path)| {
        (host, Some(format!("/{path}")))
    });
    let name = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(host);
    if name.is_empty() || name.contains(['/', '[', ']']) || name.matches(':').count() == 1 {
        return Err("expected SERVER, SERVER:/EXPORT, or a path that begins with / or ./; give a port with --port");
    }
    Ok(Target::Server {
        name: name.into(),
        export,
    })
}

fn path(name: &'static str) -> Arg {
    Arg::new(name).value_parser(value_parser!(PathBuf))
}

fn output() -> Arg {
    path("output")
        .short('o')
        .long("output")
        .value_name("FILE")
        .value_hint(ValueHint::FilePath)
}

fn flag(name: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue)
}

fn rails_command() -> Command {
    let temporary = || flag("temporary").help("Leave the file as it is");
    let what = || {
        let arg = Arg::new("WHAT").required(true);
        arg.help("An address at either end, an RDMA device or an interface")
    };
    let file = Arg::new("file")
        .short('f')
        .long("file")
        .value_name("PATH")
        .global(true);
    let file = file
        .value_parser(value_parser!(PathBuf))
        .default_value("/etc/rpcrdma/rails");
    let words = Arg::new("ADDRESS").required(true).num_args(1..);
    Command::new("rails")
        .about("Show and change the ways to servers that have several addresses")
        .arg(file.help("The file that keeps them"))
        .subcommands([
            Command::new("set")
                .about("Give a server its rails, now and in the file")
                .arg(words.help("A line of the file, with the mount's address first"))
                .arg(temporary()),
            Command::new("remove")
                .about("Take a server's rails away, now and from the file")
                .arg(
                    Arg::new("SERVER")
                        .required(true)
                        .help("The first word of its line"),
                )
                .arg(temporary()),
            Command::new("apply").about("Make the module's lines those of the file"),
            Command::new("check").about("Print what the file stands for, and change nothing"),
            Command::new("drain")
                .about("Move the connections off some rails, and wait for that")
                .arg(what())
                .arg(seconds("timeout", 't', 0.0, "30").help("How long to wait")),
            Command::new("resume")
                .about("Use drained rails again")
                .arg(what()),
        ])
}

fn rails_request(args: &ArgMatches) -> RailsRequest {
    let word = |args: &ArgMatches, name| args.get_one(name).cloned().expect("it is required");
    let action = match args.subcommand() {
        None => RailsAction::Show,
        Some(("set", args)) => RailsAction::Set {
            text: Vec::<String>::from_iter(args.get_many("ADDRESS").into_iter().flatten().cloned())
                .join(" "),
            temporary: args.get_flag("temporary"),
        },
        Some(("remove", args)) => RailsAction::Remove {
            server: word(args, "SERVER"),
            temporary: args.get_flag("temporary"),
        },
        Some(("drain", args)) => RailsAction::Drain {
            what: word(args, "WHAT"),
            timeout: *args.get_one("timeout").expect("it has a default"),
        },
        Some(("resume", args)) => RailsAction::Resume {
            what: word(args, "WHAT"),
        },
        Some(("apply", _)) => RailsAction::Apply,
        Some(_) => RailsAction::Check,
    };
    RailsRequest {
        action,
        file: args.get_one("file").cloned().expect("it has a default"),
    }
}

fn command() -> Command {
    let mount = || {
        path("MOUNTPOINT")
            .value_hint(ValueHint::DirPath)
            .help("Only the mount that holds this path")
    };
    let status = Command::new("status")
        .about("Show the module, its mounts, its clients and its listeners")
        .arg(mount())
        .arg(
            flag("all")
                .short('a')
                .help("Show each of the server's connections, and all who have gone"),
        )
        .arg(flag("verbose").short('v').help("Show every field"));
    let check = Command::new("check")
        .about("Check this host's health in one line, for Slurm or Nagios")
        .arg(
            mount()
                .num_args(0..)
                .help("Only these, which must be mounted over RDMA"),
        )
        .arg(flag("passive").help("Send nothing to a server, so that idle mounts stay idle"))
        .arg(seconds("timeout", 't', 1.0, "5").help("How long a mount may take to answer"));
    let metrics = Command::new("metrics")
        .about("Print the figures in Prometheus' text format")
        .arg(output().help("Replace this file with them, atomically"));
    let report = Command::new("report")
        .about("Write one file for a bug report")
        .arg(output().help("The file [default: a new one in /var/tmp]"));
    let completion = Command::new("completion")
        .about("Print a shell's completion script")
        .arg(
            Arg::new("SHELL")
                .required(true)
                .value_parser(value_parser!(Shell)),
        );
    let count = Arg::new("count").short('n').long("count").value_name("N");
    let top = Command::new("top")
        .about("Show the rates and the latency of each mount and client, and where the time goes")
        .arg(mount())
        .arg(seconds("interval", 'i', 0.1, "1").help("The time between reports"))
        .arg(
            count
                .value_parser(value_parser!(u64).range(1..))
                .help("Stop after N reports"),
        );
    let port = Arg::new("port").short('p').long("port").value_name("PORT");
    let doctor = Command::new("doctor")
        .about("Find what keeps NFS over RDMA from working, or what makes a mount slow")
        .arg(
            Arg::new("TARGET")
                .value_parser(target)
                .help("SERVER, SERVER:/EXPORT or /MOUNTPOINT; without one, this host is checked"),
        )
        .arg(seconds("watch", 'w', 1.0, "4").help("How long to watch a mount"))
        .arg(
            port.value_parser(value_parser!(u16).range(1..))
                .help("The server's RDMA port [default: 20049]"),
        )
        .arg(seconds("timeout", 't', 1.0, "8").help("The time for all checks together"));
    let selftest =
        Command::new("selftest")
            .about("Move exact bytes over an RDMA mount, and report on it")
            .arg(
                Arg::new("DIR")
                    .required(true)
                    .value_parser(value_parser!(PathBuf))
                    .help("A folder on the mount, in which a temporary one is made"),
            )
            .arg(flag("break-connection").help(
                "Also drop the mount's connections during I/O; mounts that share them pause too",
            ))
            .arg(seconds("timeout", 't', 1.0, "120").help("How long one step may go unanswered"));
    Command::new("rpcrdmactl")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .arg(flag("json").global(true).help("Print JSON"))
        .subcommands([
            status,
            top,
            doctor,
            check,
            metrics,
            report,
            rails_command(),
            selftest,
            completion,
        ])
}

/// The action, and whether JSON is wanted. Exits for `--help` and for a mistake.
pub fn parse() -> (Action, bool) {
    let matches = command().try_get_matches().unwrap_or_else(|error| {
        // To Nagios, clap's 2 would mean that the host is in a critical state.
        let is_check = std::env::args_os()
            .skip(1)
            .find(|word| word != "--json")
            .is_some_and(|word| word == "check");
        if is_check && error.use_stderr() {
            let _ = error.print();
            std::process::exit(Exit::Unknown as i32);
        }
        error.exit()
    });
    let json = matches.get_flag("json");
    let time = |args: &ArgMatches, name| *args.get_one(name).expect("it has a default");
    let action = match matches.subcommand().expect("one is required") {
        ("status", args) => Action::Status(StatusRequest {
            path: args.get_one("MOUNTPOINT").cloned(),
            is_verbose: args.get_flag("verbose"),
            with_all: args.get_flag("all"),
        }),
        ("top", args) => Action::Top(TopRequest {
            path: args.get_one("MOUNTPOINT").cloned(),
            interval: time(args, "interval"),
            count: args.get_one("count").copied(),
        }),
        ("check", args) => Action::Check(CheckRequest {
            paths: args
                .get_many("MOUNTPOINT")
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            is_passive: args.get_flag("passive"),
            timeout: time(args, "timeout"),
        }),
        (name @ ("metrics" | "completion"), _) if json => command()
            .error(
                ErrorKind::ArgumentConflict,
                format!("{name} has a format of its own, and no JSON"),
            )
            .exit(),
        ("metrics", args) => Action::Metrics {
            output: args.get_one("output").cloned(),
        },
        ("report", args) => Action::Report {
            output: args.get_one("output").cloned(),
        },
        ("completion", args) => Action::Completion(*args.get_one("SHELL").expect("it is required")),
        ("rails", args) => Action::Rails(rails_request(args)),
        ("selftest", args) => Action::Selftest(Trial {
            folder: args.get_one("DIR").cloned().expect("it is required"),
            break_connection: args.get_flag("break-connection"),
            timeout: time(args, "timeout"),
        }),
        (_, args) => Action::Doctor(Request {
            target: args.get_one("TARGET").cloned().unwrap_or(Target::Host),
            watch: time(args, "watch"),
            port: args.get_one("port").copied(),
            timeout: time(args, "timeout"),
        }),
    };
    (action, json)
}

pub fn completion(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "rpcrdmactl", &mut script);
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_server_with_its_export_or_a_path() {
        let server = |name: &str, export: Option<&str>| {
            Ok(Target::Server {
                name: name.into(),
                export: export.map(String::from),
            })
        };
        for host in ["nas", "192.0.2.1", "2001:db8::1", "fe80::1%eth0"] {
            assert_eq!(target(host), server(host, None));
        }
        assert_eq!(target("[2001:db8::1]"), server("2001:db8::1", None));
        assert_eq!(target("[2001:db8::1]:/"), server("2001:db8::1", Some("/")));
        assert_eq!(target("nas:/a:/b"), server("nas", Some("/a:/b")));
        assert_eq!(target("/a:/b"), Ok(Target::Mount("/a:/b".into())));
        for wrong in [
            "",
            "[]",
            ":/export",
            "nas:export",
            "nas/x",
            "nas:20049",
            "[2001:db8::1]:20049",
        ] {
            assert!(target(wrong).is_err(), "{wrong}");
        }
    }
}
