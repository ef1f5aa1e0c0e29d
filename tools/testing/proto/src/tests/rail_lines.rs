// SPDX-License-Identifier: GPL-2.0

//! The lines of `/proc/fs/rpcrdma/rails`.

use crate::proto::rails::line::{Command, Entry, Line, Options, Rail};
use proptest::{collection::btree_map, prelude::*, sample::select};
use std::net::{IpAddr, Ipv6Addr};

fn address(is_ipv6: bool, host: u8) -> IpAddr {
    match is_ipv6 {
        true => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0xab, host.into()).into(),
        false => [192, 0, 2, host].into(),
    }
}

fn refusal(text: &str) -> String {
    Command::parse(text).unwrap_err().to_string()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_line_reads_back_however_it_is_typed(
        rails in btree_map(any::<(bool, u8, Option<u8>)>(), any::<[bool; 2]>(), 1..=64),
        [any_source, trust, is_upper]: [bool; 3],
        gap in select(vec![" ", "\t", ",", ", ", " ; ", "\u{a0}"]),
        end in select(vec!["", "\r", ",", " # remove 192.0.2.1", "#"]),
    ) {
        let mut entries = Vec::from_iter(rails.into_iter().map(|((is_ipv6, to, from), [is_standby, is_drained])| {
            let rail = Rail { destination: address(is_ipv6, to), source: from.map(|from| address(is_ipv6, from)) };
            Entry { rail, is_standby, is_drained }
        }));
        entries[0].is_drained = false;
        let options = Options { any_source, trust };
        let clean = Vec::from_iter(entries.iter().map(Entry::to_string)).join(" ");
        let text = format!(" {clean}{options}").replace(' ', gap) + end;
        let text = if is_upper { text.to_uppercase() } else { text };
        let Ok(Some(Command::Set(line))) = Command::parse(&text) else { panic!("{text}") };
        prop_assert_eq!((line.server, line.options), (entries[0].rail.destination, options));
        prop_assert_eq!(Vec::from_iter(line.entries()), entries);
    }

    #[test]
    fn any_text_is_read_or_refused_in_a_short_plain_line(text in "(from|drain|remove|192.0.2.1|::1| |#|\\PC|\\pC){0,60}") {
        if let Err(why) = Command::parse(&text) {
            let why = why.to_string();
            prop_assert!(why.len() < 256 && why.chars().all(|c| (' '..='~').contains(&c)));
        }
    }
}

#[test]
fn a_line_may_be_empty_or_remove_one() {
    assert!(matches!(Command::parse(" \t# 192.0.2.1\r"), Ok(None)));
    let removal = Command::parse("Remove ::FFFF:192.0.2.1");
    assert!(matches!(removal, Ok(Some(Command::Remove(server))) if server == address(false, 1)));
}

#[test]
fn an_option_may_stand_anywhere_and_twice() {
    let line = Line::parse("trust any-source 192.0.2.1 trust standby any-source").unwrap();
    assert_eq!(line.options.to_string(), " any-source trust");
    assert!(line.entries().all(|entry| entry.is_standby));
}

#[test]
fn a_mistake_is_named() {
    for (text, why) in [
        ("nas", "\"nas\" is not an IP address"),
        ("standby 192.0.2.1", "\"standby\" is not an IP address"),
        (
            "192.0.2.1 from 192.0.2.2 from 192.0.2.3",
            "\"from\" is not an IP address",
        ),
        ("192.0.2.1 from", "an address must follow \"from\""),
        ("remove", "an address must follow \"remove\""),
        (
            "remove 192.0.2.1 192.0.2.2",
            "\"remove\" takes only the mount's address",
        ),
        (
            "192.0.2.1 from 2001:db8::2",
            "192.0.2.1 from 2001:db8::2 mixes IPv4 and IPv6",
        ),
        (
            "192.0.2.1 192.0.2.2 192.0.2.1 standby",
            "192.0.2.1 is listed twice",
        ),
        (
            "192.0.2.1 drain 192.0.2.2 drain",
            "it would drain every rail",
        ),
        ("trust", "it has no address"),
    ] {
        assert_eq!(refusal(text), why);
    }
    for unusable in [
        "0.0.0.0",
        "::",
        "255.255.255.255",
        "224.0.0.1",
        "ff02::1",
        "fe80::1",
    ] {
        assert!(refusal(unusable).starts_with(&format!("{unusable} is a wildcard, ")));
    }
    let rails = |count| Vec::from_iter((1..=count).map(|host| format!("192.0.2.{host}"))).join(" ");
    assert_eq!(Line::parse(&rails(64)).unwrap().entries().count(), 64);
    assert_eq!(refusal(&rails(65)), "a server can have at most 64 rails");
}
