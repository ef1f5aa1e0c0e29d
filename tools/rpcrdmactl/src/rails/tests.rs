// SPDX-License-Identifier: GPL-2.0

use super::{
    expand::{self, Surroundings},
    file::File,
    live::Listed,
};
use crate::network::Adapter;
use std::{fs, io, net::IpAddr, os::unix::fs::PermissionsExt, path::Path};

const SAMPLE: &str = include_str!("../../samples/rails-1");
const MEANING: [&str; 9] = [
    "192.0.2.1 198.51.100.1",
    "192.0.2.10 198.51.100.10 standby any-source",
    "192.0.2.20 192.0.2.21 192.0.2.22 trust",
    "192.0.2.30 from 192.0.2.100 192.0.2.30 from 192.0.2.101 drain",
    "192.0.2.40 from 192.0.2.100 192.0.2.40 from 192.0.2.101",
    "192.0.2.50 from 192.0.2.100 198.51.100.50 from 198.51.100.100",
    "2001:db8::1 2001:db8:1::1 2001:db8:2::a 2001:db8:2::b",
    "192.0.2.60 198.51.100.60",
    "198.51.100.60 192.0.2.60",
];

struct Host(Vec<Adapter>);

fn host() -> Host {
    let adapter = |(number, address): (u8, &str)| Adapter {
        device: format!("rxe{number}"),
        interface: format!("eth{number}"),
        address: address.parse().unwrap(),
        prefix: 24,
    };
    let all = [
        (0, "192.0.2.100"),
        (0, "192.0.2.200"),
        (1, "192.0.2.101"),
        (2, "198.51.100.100"),
    ];
    Host(all.map(adapter).into())
}

impl Surroundings for Host {
    fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let all = ["198.51.100.60", "2001:db8::60", "192.0.2.60", "192.0.2.60"];
        match name.eq_ignore_ascii_case("nas.example.org") {
            true => Ok(all.map(|text| text.parse().unwrap()).into()),
            false => Err(io::Error::other("no such name")),
        }
    }

    fn adapters(&self) -> &[Adapter] {
        &self.0
    }

    fn is_routed(&self, from: &Adapter, to: IpAddr) -> bool {
        from.interface == "eth2" && to.to_string().starts_with("203.")
    }
}

fn meaning(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let lines =
        File::decode(Path::new("rails"), bytes.as_ref()).and_then(|file| file.expand(&host()));
    let lines = lines.map_err(|refusal| refusal.message)?;
    Ok(lines.iter().map(Listed::to_string).collect())
}

#[test]
fn the_sample_of_version_1_keeps_its_meaning() {
    assert_eq!(meaning(SAMPLE).unwrap(), MEANING);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{SAMPLE}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [Vec<u8>; 8] = [
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace('\n', "\n\n \t").into(),
        SAMPLE.replace(' ', "\u{a0}").into(),
        SAMPLE
            .replace("standby", "Standby")
            .replace("nas", "NAS")
            .trim_end()
            .into(),
        format!("\u{feff}{}", SAMPLE.replace("version 1", "")).into(),
        [b"# caf\xe9\n", SAMPLE.as_bytes()].concat(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(meaning(variant).unwrap(), MEANING);
    }
}

#[test]
fn names_and_sources_follow_the_mounts_family_and_the_routes() {
    for (text, expected) in [
        ("2001:db8::9 nas.example.org", "2001:db8::9 2001:db8::60"),
        ("192.0.2.60 nas.example.org", "192.0.2.60 198.51.100.60"),
        ("203.0.113.1 from all", "203.0.113.1 from 198.51.100.100"),
        ("192.0.2.254-192.0.3.0", "192.0.2.254 192.0.2.255 192.0.3.0"),
        (
            "::ffff:192.0.2.1 from 192.0.2.8-9",
            "192.0.2.1 from 192.0.2.8 192.0.2.1 from 192.0.2.9",
        ),
    ] {
        assert_eq!(meaning(text).unwrap(), [expected]);
    }
}

#[test]
fn a_bad_line_is_named_with_its_number() {
    for (line, why) in [
        ("192.0.2.2 198.51.100", "\"198.51.100\" is not an address"),
        ("192.0.2.2 198.51.100.010", "is not an address"),
        ("192.0.2.2 198.51.100.1:20049", "is not an address"),
        ("192.0.2.2 198.51.100.0/24", "is not an address"),
        ("192.0.2.2 \x1b[2J", "\"\\u{1b}[2J\" is not"),
        ("192.0.2.2 standy", "cannot look up \"standy\""),
        ("192.0.2.9-2", "runs backwards"),
        ("192.0.2.2-192.0.3.2", "more than 64"),
        ("192.0.2.2-256", "does not end in an address"),
        ("192.0.2.2-40 192.0.3.1-40", "at most 64 rails"),
        ("192.0.2.2 from", "must follow"),
        ("192.0.2.2 from eth2", "that reaches 192.0.2.2"),
        (
            "10.0.0.1 from all",
            "no RDMA interface of this host reaches",
        ),
        ("192.0.2.2 from 2001:db8::2", "mixes IPv4 and IPv6"),
        ("192.0.2.2 192.0.2.2 standby", "listed twice"),
        ("192.0.2.2 fe80::1", "link-local"),
        ("192.0.2.2 drain", "drain every rail"),
        ("trust", "no address"),
        ("192.0.2.1 198.51.100.2", "line 2 is for 192.0.2.1 too"),
        ("version 2", "knows only version 1"),
    ] {
        let message = meaning(format!("# servers\r\n192.0.2.1\r\n\r\n{line}\r\n")).unwrap_err();
        assert!(
            message.starts_with("rails, line 4: ") && message.contains(why),
            "{message}"
        );
    }
    let many =
        Vec::from_iter((0..257).map(|n| format!("10.0.{}.{}", n / 200, n % 200 + 1))).join("\n");
    assert!(meaning(many).unwrap_err().contains("line 257: at most 256"));
}

#[test]
fn an_edit_touches_one_line_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("rpcrdma/rails");
    let edit = |name, new| {
        File::edit(
            path,
            name,
            &expand::servers(name, &host()).unwrap(),
            new,
            &host(),
        )
    };
    assert!(!edit("192.0.2.1", Some("192.0.2.1")).unwrap());
    assert_eq!(fs::read_to_string(path).unwrap(), "192.0.2.1\n");

    fs::write(path, SAMPLE).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o640)).unwrap();
    assert!(edit("192.0.2.1", Some("192.0.2.1-2")).unwrap());
    assert!(edit("198.51.100.60", None).unwrap());
    let first = "192.0.2.1 198.51.100.1                      #";
    let expected = SAMPLE
        .replace(first, "192.0.2.1-2  #")
        .replace("nas.example.org\n", "");
    assert_eq!(fs::read_to_string(path).unwrap(), expected);
    assert_eq!(
        fs::metadata(path).unwrap().permissions().mode() & 0o777,
        0o640
    );

    fs::write(path, b"# caf\xe9\n").unwrap();
    assert_eq!(
        edit("192.0.2.1", Some("192.0.2.1")).unwrap_err().cause,
        "bad-file"
    );
    assert_eq!(fs::read(path).unwrap(), b"# caf\xe9\n");
}

#[test]
fn a_drain_outlasts_a_new_line_unless_it_would_take_the_last_rail() {
    let present = [Listed::parse("192.0.2.1 drain 198.51.100.1").unwrap()];
    for (new, kept) in [
        ("192.0.2.1 203.0.113.1", "192.0.2.1 drain 203.0.113.1"),
        ("192.0.2.1", "192.0.2.1"),
    ] {
        assert_eq!(
            Listed::parse(new)
                .unwrap()
                .keeping_drains(&present)
                .to_string(),
            kept
        );
    }
}
