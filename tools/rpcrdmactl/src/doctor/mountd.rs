// SPDX-License-Identifier: GPL-2.0

//! Asks a server's mountd whether it is alive, and what it exports (RFC 1813 and 1833).

use super::rpc::{self, Channel, Reply};
use std::{
    io,
    net::{IpAddr, SocketAddr, TcpStream},
    time::Duration,
};

const RPCBIND_PORT: u16 = 111;
const GETADDR: [u32; 3] = [100_000, 3, 3];
const MOUNT: u32 = 100_005;
const EXPORT: u32 = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Export {
    pub path: String,
    /// Whom it is for. None means everyone.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mountd {
    /// With its exports, if they were asked for and it gave them.
    Answers(Option<Vec<Export>>),
    /// It takes a connection, and gives no answer.
    Hung,
    /// As on a server with NFSv4 alone, or behind a firewall.
    NotReached,
}

pub fn connect(address: SocketAddr, limit: Duration) -> io::Result<impl Channel> {
    let stream = TcpStream::connect_timeout(&address, limit)?;
    stream.set_read_timeout(Some(limit))?;
    Ok(rpc::over_tcp(stream))
}

fn port(mut server: SocketAddr, limit: Duration) -> Option<u16> {
    server.set_port(RPCBIND_PORT);
    let netid = if server.is_ipv4() { "tcp" } else { "tcp6" };
    let arguments = [vec![MOUNT, 3], rpc::string(netid.as_bytes()), vec![0, 0]].concat();
    let Reply::Done(words) =
        rpc::call(&mut connect(server, limit).ok()?, GETADDR, &arguments).ok()?
    else {
        return None;
    };
    // The address ends in the two bytes of the port.
    let address = rpc::take_string(&mut &words[..])?;
    let mut bytes = address.rsplit('.').map(|byte| byte.parse().ok());
    Some(u16::from_le_bytes([bytes.next()??, bytes.next()??]))
}

/// Takes an XDR list off the front of `words`.
fn take_list<T>(words: &mut &[u32], item: fn(&mut &[u32]) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    loop {
        let has_more;
        (has_more, *words) = words.split_first()?;
        match has_more {
            0 => return Some(items),
            _ => items.push(item(words)?),
        }
    }
}

fn take_export(words: &mut &[u32]) -> Option<Export> {
    Some(Export {
        path: rpc::take_string(words)?,
        groups: take_list(words, rpc::take_string)?,
    })
}

/// Each answer may take `limit`.
pub fn ask(mut server: SocketAddr, wants_exports: bool, limit: Duration) -> Mountd {
    let channel = port(server, limit).and_then(|port| {
        server.set_port(port);
        connect(server, limit).ok()
    });
    let procedure = if wants_exports { EXPORT } else { 0 };
    match channel.map(|mut channel| rpc::call(&mut channel, [MOUNT, 3, procedure], &[])) {
        Some(Ok(Reply::Done(words))) => Mountd::Answers(take_list(&mut &words[..], take_export)),
        Some(Ok(_)) => Mountd::Answers(None),
        Some(Err(error)) if rpc::is_silence(&error) => Mountd::Hung,
        _ => Mountd::NotReached,
    }
}

/// Whether a group of an export has that address. Only the server can tell that of a name.
fn has(group: &str, client: IpAddr) -> Option<bool> {
    if matches!(group, "*" | "(everyone)") {
        return Some(true);
    }
    let (network, mask) = group.split_once('/').unwrap_or((group, "128"));
    let prefix = match mask.parse() {
        Ok(IpAddr::V4(mask)) => mask.to_bits().leading_ones(),
        _ => mask.parse().ok()?,
    };
    Some(crate::network::is_in_subnet(
        client,
        network.parse().ok()?,
        prefix,
    ))
}

impl Export {
    pub fn is_for(&self, client: IpAddr) -> Option<bool> {
        let answers = Vec::from_iter(self.groups.iter().map(|group| has(group, client)));
        match answers.is_empty() || answers.contains(&Some(true)) {
            true => Some(true),
            false => (!answers.contains(&None)).then_some(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_exports_must_be_whole() {
        let words = [
            vec![1],
            rpc::string(b"/home"),
            vec![1],
            rpc::string(b"a"),
            vec![0, 0],
        ]
        .concat();
        let expected = Export {
            path: "/home".into(),
            groups: vec!["a".into()],
        };
        assert_eq!(
            take_list(&mut &words[..], take_export),
            Some(vec![expected])
        );
        for end in 0..words.len() {
            assert_eq!(take_list(&mut &words[..end], take_export), None);
        }
    }

    #[test]
    fn addresses_can_be_judged_and_names_cannot() {
        for (groups, expected) in [
            ("", Some(true)),
            ("@hosts *", Some(true)),
            ("192.0.2.2", Some(true)),
            ("192.0.2.0/255.255.255.0", Some(true)),
            ("192.0.2.0/31 192.0.2.3 2001:db8::/32", Some(false)),
            ("192.0.2.3 node7", None),
        ] {
            let groups = groups.split_whitespace().map(String::from).collect();
            let export = Export {
                path: "/".into(),
                groups,
            };
            assert_eq!(export.is_for([192, 0, 2, 2].into()), expected, "{export:?}");
        }
    }
}
