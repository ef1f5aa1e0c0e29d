// SPDX-License-Identifier: GPL-2.0

//! The command line and the exit codes.

use clap::{value_parser, Arg, ArgAction, ArgMatches, Command};
use std::{path::PathBuf, time::Duration};

/// clap exits with 2 for a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Fine = 0,
    Problem = 1,
    /// The program itself lacks something that it needs to find out.
    Unknown = 3,
}

pub enum Action {
    Status {
        verbose: bool,
    },
    Top {
        interval: Duration,
        count: Option<u64>,
    },
    Doctor(Request),
    Rails(RailsRequest),
    Selftest(Trial),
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
pub struct Request {
    pub server: Option<String>,
    pub port: Option<u16>,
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

/// A name or an address, which may be in brackets as for mount.
fn server(text: &str) -> Result<String, &'static str> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let host = bare.unwrap_or(text);
    if host.is_empty() || host.contains(['/', '[', ']']) || host.matches(':').count() == 1 {
        return Err("expected a host name or an address alone; give a port with --port");
    }
    Ok(host.into())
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
    let status = Command::new("status")
        .about("Show the module, its connections and its listeners")
        .arg(flag("verbose").short('v').help("Show every field"));
    let count = Arg::new("count").short('n').long("count").value_name("N");
    let top = Command::new("top")
        .about("Show each connection's rates")
        .arg(seconds("interval", 'i', 0.1, "1").help("The time between reports"))
        .arg(
            count
                .value_parser(value_parser!(u64).range(1..))
                .help("Stop after N reports"),
        );
    let port = Arg::new("port").short('p').long("port").value_name("PORT");
    let doctor = Command::new("doctor")
        .about("Find the first thing that keeps NFS over RDMA from working")
        .arg(
            Arg::new("SERVER")
                .value_parser(server)
                .help("A host name or an address; without one, only this host is checked"),
        )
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
        .subcommands([status, top, doctor, rails_command(), selftest])
}

/// The action, and whether JSON is wanted. Exits for `--help` and for a mistake.
pub fn parse() -> (Action, bool) {
    let matches = command().get_matches();
    let time = |args: &ArgMatches, name| *args.get_one(name).expect("it has a default");
    let action = match matches.subcommand().expect("one is required") {
        ("status", args) => Action::Status {
            verbose: args.get_flag("verbose"),
        },
        ("top", args) => Action::Top {
            interval: time(args, "interval"),
            count: args.get_one("count").copied(),
        },
        ("rails", args) => Action::Rails(rails_request(args)),
        ("selftest", args) => Action::Selftest(Trial {
            folder: args.get_one("DIR").cloned().expect("it is required"),
            break_connection: args.get_flag("break-connection"),
            timeout: time(args, "timeout"),
        }),
        (_, args) => Action::Doctor(Request {
            server: args.get_one("SERVER").cloned(),
            port: args.get_one("port").copied(),
            timeout: time(args, "timeout"),
        }),
    };
    (action, matches.get_flag("json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_host_alone() {
        for host in ["nas", "192.0.2.1", "2001:db8::1", "fe80::1%eth0"] {
            assert_eq!(server(host).as_deref(), Ok(host));
        }
        assert_eq!(server("[2001:db8::1]").as_deref(), Ok("2001:db8::1"));
        for wrong in ["", "[]", "nas:/export", "nas:20049", "[2001:db8::1]:20049"] {
            assert!(server(wrong).is_err(), "{wrong}");
        }
    }
}
