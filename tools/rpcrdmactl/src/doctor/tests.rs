// SPDX-License-Identifier: GPL-2.0

//! The judgements, from made-up facts.

use super::{
    evidence::{Attempt, Evidence, Outcome, Tcp},
    export,
    finding::{Findings, Problem},
    host::{Lack, Source},
    installed::{Choice, Installed},
    local,
    lookup::Lookup,
    mountd::{Export, Mountd},
    nfsd::{Daemon, Nfsd},
    probe, remote, server,
};
use crate::{
    adapters::{Fabric, Fabric::*, Port},
    cli::Exit,
    connections::Row,
    module::Module,
    rdma::Event,
};
use std::{io::ErrorKind, net::TcpListener, time::Duration};

fn port(device: &str, interface: &str, state: &str, fabric: Fabric) -> Port {
    Port {
        device: device.into(),
        number: 1,
        state: state.into(),
        fabric,
        interface: Some(interface.into()),
    }
}

fn cause(result: Result<(), Problem>) -> &'static str {
    result.err().map_or("none", |problem| problem.cause)
}

/// Judges a path that starts on `interface`, where `up` is on eth0 and `down` on eth1.
fn judge(fabric: Fabric, interface: &str, evidence: Evidence) -> (Findings, Result<(), Problem>) {
    let path = remote::Path {
        server: "192.0.2.1:20049".parse().unwrap(),
        source: Source {
            address: "192.0.2.2:0".parse().unwrap(),
            interface: Some(interface.into()),
        },
        export: None,
        ports: &[
            port("up", "eth0", "ACTIVE", fabric),
            port("down", "eth1", "DOWN", fabric),
        ],
    };
    let mut found = Findings::default();
    let result = remote::judge(&mut found, &path, &evidence);
    (found, result)
}

fn evidence(device: Option<&str>, outcome: Outcome, tcp: Tcp) -> Evidence {
    let device = device.map(|name| (name.into(), 1));
    Evidence {
        attempt: Attempt { device, outcome },
        tcp,
        mountd: Mountd::Answers(None),
        standard_port_answers: false,
    }
}

#[test]
fn the_servers_mistakes_are_told_apart() {
    for (fabric, outcome, tcp, expected) in [
        (Roce, Outcome::NoListener, Tcp::Nfs, "server-tcp-only"),
        (InfiniBand, Outcome::NoListener, Tcp::Nfs, "server-tcp-only"),
        (
            Iwarp,
            Outcome::NoListener,
            Tcp::Nfs,
            "server-tcp-only-or-no-device",
        ),
        (Roce, Outcome::NoListener, Tcp::HostOnly, "server-no-nfs"),
        (Roce, Outcome::Unanswered, Tcp::Nfs, "server-no-device"),
        (Roce, Outcome::Unanswered, Tcp::HostOnly, "server-no-device"),
        (Roce, Outcome::Unanswered, Tcp::Mute, "server-no-threads"),
        (
            Roce,
            Outcome::Answered(3, Lookup::Unanswered),
            Tcp::Nfs,
            "mountd-hung",
        ),
        (Iwarp, Outcome::Unanswered, Tcp::Nfs, "port-filtered"),
        (Roce, Outcome::Unanswered, Tcp::Silent, "host-unreachable"),
        (Iwarp, Outcome::NoNeighbour, Tcp::Silent, "host-unreachable"),
        (InfiniBand, Outcome::NoNeighbour, Tcp::Nfs, "no-path"),
        (
            InfiniBand,
            Outcome::NoPath(ErrorKind::TimedOut.into()),
            Tcp::Nfs,
            "no-path",
        ),
        (
            Roce,
            Outcome::Refused("why".into()),
            Tcp::Nfs,
            "server-refused",
        ),
        (
            Roce,
            Outcome::CallFailed(ErrorKind::TimedOut.into()),
            Tcp::Nfs,
            "call-failed",
        ),
        (
            Roce,
            Outcome::Answered(3, Lookup::Found),
            Tcp::Silent,
            "none",
        ),
    ] {
        let (_, result) = judge(fabric, "eth0", evidence(Some("up"), outcome, tcp));
        assert_eq!(cause(result), expected, "{fabric:?}, {tcp:?}");
    }
}

#[test]
fn an_answer_on_the_standard_port_means_the_wrong_port() {
    let mut evidence = evidence(Some("up"), Outcome::NoListener, Tcp::Nfs);
    evidence.standard_port_answers = true;
    assert_eq!(cause(judge(Iwarp, "eth0", evidence).1), "wrong-port");
}

#[test]
fn the_kernel_decides_whether_a_route_has_a_device() {
    let (found, result) = judge(
        Roce,
        "eth0.7",
        evidence(Some("up"), Outcome::Answered(4, Lookup::Found), Tcp::Nfs),
    );
    assert_eq!(cause(result), "none");
    let checks = Vec::from_iter(found.checks.iter().map(|line| line.0));
    assert_eq!(checks, ["route", "listener", "connect", "call", "mountd"]);
    for (interface, device, outcome, expected) in [
        ("eth2", None, Outcome::NoDevice, "route-no-device"),
        ("eth1", None, Outcome::NoDevice, "port-down"),
        ("eth1.7", Some("down"), Outcome::NoNeighbour, "port-down"),
    ] {
        let (_, result) = judge(Roce, interface, evidence(device, outcome, Tcp::Silent));
        assert_eq!(cause(result), expected);
    }
}

#[test]
fn the_programs_own_troubles_are_inconclusive() {
    for (outcome, words) in [
        (Outcome::Lacking(Lack::Module("rdma_ucm")), "rdma_ucm"),
        (
            Outcome::Lacking(Lack::Provider(vec!["up".into()])),
            "no provider for up",
        ),
        (
            Outcome::Broken("opening", ErrorKind::PermissionDenied.into()),
            "permission denied",
        ),
    ] {
        let problem = judge(Roce, "eth0", evidence(None, outcome, Tcp::Nfs))
            .1
            .unwrap_err();
        assert_eq!(problem.exit, Exit::Unknown);
        assert!(problem.message.contains(words), "{problem:?}");
    }
}

#[test]
fn each_fabrics_refusals_are_understood() {
    let failed = |kind: ErrorKind| Event::Failed(kind.into());
    for event in [
        Event::Rejected(8),
        Event::Rejected(-111),
        failed(ErrorKind::ConnectionRefused),
    ] {
        assert!(matches!(probe::refusal(event), Some(Outcome::NoListener)));
    }
    for event in [Event::Rejected(28), Event::Rejected(-104)] {
        assert!(matches!(probe::refusal(event), Some(Outcome::Refused(_))));
    }
    for event in [Event::Unreachable, failed(ErrorKind::TimedOut)] {
        assert!(matches!(probe::refusal(event), Some(Outcome::Unanswered)));
    }
    assert!(probe::refusal(Event::Done).is_none());
}

#[test]
fn modules_devices_and_ports() {
    let found = &mut Findings::default();
    assert_eq!(
        cause(local::module(found, &Module::C { version: None }, true)),
        "none"
    );
    assert_eq!(found.checks[0].1, "warning");
    let problem = local::module(found, &Module::Absent, false).unwrap_err();
    assert!(problem.cause == "no-module" && problem.fix.contains("Install"));

    let [up, down, init] =
        ["ACTIVE", "DOWN", "INIT"].map(|state| port("d", "ib0", state, InfiniBand));
    assert_eq!(cause(local::ports(found, &[])), "no-device");
    assert_eq!(cause(local::ports(found, &[down.clone(), up])), "none");
    let problem = local::ports(found, &[down, init]).unwrap_err();
    assert!(problem.cause == "port-down" && problem.fix.contains("subnet manager"));
}

#[test]
fn what_modprobe_would_load() {
    let judge = |rpcrdma, ib_core, runs_foreign_ib_core| {
        let installed = Installed {
            rpcrdma: Choice::parse(rpcrdma),
            ib_core: Choice::parse(ib_core),
            runs_foreign_ib_core,
        };
        let mut found = Findings::default();
        installed.judge(&mut found, &Module::Absent);
        Vec::from_iter(
            found
                .checks
                .iter()
                .map(|(check, result, _)| (*check, *result)),
        )
    };
    let ours = "filename:  /updates/rpcrdma.ko\nsrcversion: 1\nversion:  1.0-rust\n";
    let own = "filename:  /kernel/module.ko\nintree:  Y\n";
    let vendors = "filename:  /extra/module.ko\nversion:  2.0\n";
    let built_in = "name:  ib_core\nfilename:  (builtin)\n";
    let foreign = [("modprobe", "ok"), ("ib_core", "warning")];

    assert_eq!(judge(ours, own, false), [("modprobe", "ok")]);
    assert_eq!(judge(ours, built_in, false), [("modprobe", "ok")]);
    assert_eq!(judge(own, own, false), [("modprobe", "warning")]);
    assert_eq!(judge("", "", false), [("modprobe", "warning")]);
    assert_eq!(judge(ours, vendors, false), foreign);
    assert_eq!(judge(ours, own, true), foreign);
}

fn causes(nfsd: &Nfsd, wanted: Option<u16>) -> Vec<&'static str> {
    let mut found = Findings::default();
    server::judge(&mut found, nfsd, wanted);
    found.problems.iter().map(|problem| problem.cause).collect()
}

#[test]
fn each_of_a_servers_faults_is_found_beside_the_others() {
    let listeners = vec![("tcp".into(), 2049)];
    let stopped = Nfsd {
        has_exports: true,
        ..Nfsd::default()
    };
    assert_eq!(causes(&stopped, None), ["no-threads"]);
    let unstarted = Nfsd {
        listeners,
        ..stopped
    };
    assert_eq!(causes(&unstarted, None), ["server-tcp-only", "no-threads"]);
    let stuck = Nfsd {
        threads: 8,
        total: Row::parse("oldest_call_ms=60000"),
        daemon: Daemon::Hung,
        ..unstarted
    };
    assert_eq!(
        causes(&stuck, None),
        ["server-tcp-only", "call-stuck", "mountd-hung"]
    );
    let mute = Nfsd {
        is_mute: true,
        daemon: Daemon::Absent,
        ..stuck
    };
    assert_eq!(
        causes(&mute, None),
        ["server-tcp-only", "no-free-thread", "no-mountd"]
    );
}

#[test]
fn an_export_is_judged_by_both_versions() {
    let listed = |group: &str| {
        Mountd::Answers(Some(vec![Export {
            path: "/home".into(),
            groups: vec![group.into()],
        }]))
    };
    let no_v4 = || Lookup::Unknown("no NFSv4".into());
    for (path, mountd, lookup, expected) in [
        ("/x", Mountd::NotReached, Lookup::Found, "none"),
        ("/x", Mountd::NotReached, Lookup::Missing, "no-export"),
        ("/x", Mountd::NotReached, Lookup::Denied, "not-exported"),
        ("/x", Mountd::NotReached, no_v4(), "export-unchecked"),
        ("/home/", listed("*"), no_v4(), "none"),
        ("/homes", listed("*"), no_v4(), "no-export"),
        ("/home/x", listed("*"), Lookup::Missing, "export-unchecked"),
        (
            "/home",
            listed("192.0.2.9"),
            Lookup::Missing,
            "not-exported",
        ),
        ("/home", listed("@hosts"), Lookup::Denied, "not-exported"),
        ("/home", listed("@hosts"), no_v4(), "export-unchecked"),
    ] {
        let judged = export::export(
            &mut Findings::default(),
            path,
            [192, 0, 2, 2].into(),
            &mountd,
            &lookup,
        );
        assert_eq!(cause(judged), expected, "{path}, {mountd:?}, {lookup:?}");
    }
}

#[test]
fn this_hosts_listeners() {
    let check = |listeners: &[(&str, u16)], waiting: &[&str], wanted| {
        let nfsd = Nfsd {
            listeners: listeners
                .iter()
                .map(|&(name, port)| (name.into(), port))
                .collect(),
            waiting: waiting.iter().map(|&address| address.into()).collect(),
            threads: 8 * listeners.len() as u64,
            ..Nfsd::default()
        };
        causes(&nfsd, wanted).pop().unwrap_or("none")
    };
    assert_eq!(check(&[], &[], None), "none");
    assert_eq!(check(&[("tcp", 2049)], &[], None), "server-tcp-only");
    assert_eq!(check(&[("rdma", 20050)], &[], None), "none");
    assert_eq!(check(&[("rdma", 20050)], &[], Some(20049)), "wrong-port");
    assert_eq!(
        check(&[("rdma", 20049)], &["192.0.2.1:20049"], None),
        "listener-waiting"
    );
}

#[test]
fn ipv4_is_preferred() {
    let both = ["[2001:db8::1]:1", "192.0.2.1:1"].map(|text| text.parse().unwrap());
    let choose = |answer| remote::address(&mut Findings::default(), "nas", answer);
    assert_eq!(choose(Ok(both.to_vec())).unwrap(), both[1]);
    assert_eq!(choose(Ok(Vec::new())).unwrap_err().cause, "unknown-host");
}

#[test]
fn a_silent_tcp_service_is_told_from_none() {
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    let met = probe::tcp(mock.local_addr().unwrap(), Duration::from_millis(300));
    assert_eq!(met, Tcp::Mute);
}
