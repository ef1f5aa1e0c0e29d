// SPDX-License-Identifier: GPL-2.0

//! From a line as people write it to the addresses that the module takes.

use super::{
    line::{self, Entry, Options, Rail, MAX_RAILS},
    live::Listed,
};
use crate::network::{self, Adapter};
use std::{
    cell::OnceCell,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs},
};

/// The error says what is wrong with the line.
type Result<T> = std::result::Result<T, String>;

/// What a line's meaning depends on.
pub trait Surroundings {
    fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    fn adapters(&self) -> &[Adapter];
    fn is_routed(&self, from: &Adapter, to: IpAddr) -> bool;
}

#[derive(Default)]
pub struct ThisHost(OnceCell<Vec<Adapter>>);

impl Surroundings for ThisHost {
    fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok((name, 0)
            .to_socket_addrs()?
            .map(|address| address.ip())
            .collect())
    }

    fn adapters(&self) -> &[Adapter] {
        self.0.get_or_init(network::adapters)
    }

    fn is_routed(&self, from: &Adapter, to: IpAddr) -> bool {
        from.routes_to(to)
    }
}

/// A line's words, without the quotes and brackets that people put around addresses.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let bare = line::words(text).map(|word| word.trim_matches(['"', '\'', '[', ']']));
    bare.filter(|word| !word.is_empty())
}

/// `FIRST-LAST`, where `LAST` may be just the address's last part.
fn range(word: &str) -> Option<Result<Vec<IpAddr>>> {
    let (first, last) = word.split_once('-')?;
    let first: IpAddr = first.parse().ok()?;
    let ends = match first {
        IpAddr::V4(first) => {
            let [a, b, c, _] = first.octets();
            let last = last
                .parse()
                .or_else(|_| last.parse().map(|d| Ipv4Addr::new(a, b, c, d)));
            last.ok()
                .map(|last| [first, last].map(|end| u128::from(end.to_bits())))
        }
        IpAddr::V6(first) => {
            let part = u16::from_str_radix(last, 16).ok();
            let short = part.map(|part| first.to_bits() & !0xffff | u128::from(part));
            let last = short.or(last.parse().ok().map(Ipv6Addr::to_bits));
            last.map(|last| [first.to_bits(), last])
        }
    };
    let address = |bits: u128| match first {
        IpAddr::V4(_) => IpAddr::V4((bits as u32).into()),
        IpAddr::V6(_) => IpAddr::V6(bits.into()),
    };
    Some(match ends {
        Some([first, last]) if first > last => Err(format!("the range {word:?} runs backwards")),
        Some([first, last]) if last - first < MAX_RAILS as u128 => {
            Ok((first..=last).map(address).collect())
        }
        Some(_) => Err(format!(
            "the range {word:?} has more than {MAX_RAILS} addresses"
        )),
        None => Err(format!("the range {word:?} does not end in an address")),
    })
}

/// An address or a range, if the word is one.
fn literal(word: &str) -> Option<Result<Vec<IpAddr>>> {
    let address = word.parse::<IpAddr>().ok();
    address
        .map(|address| Ok(vec![address.to_canonical()]))
        .or_else(|| range(word))
}

/// The resolver would take `192.0.2` or `010.0.0.1` for an address, and not the one that was meant.
fn is_host_name(word: &str) -> bool {
    let mut labels = word.trim_end_matches('.').rsplit('.');
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
        && labels.next().is_some_and(|last| {
            last.contains(|c: char| c.is_ascii_alphabetic()) && !last.starts_with("0x")
        })
}

/// Of a name's addresses, those of one family: the wanted one, if it has any.
fn destinations(word: &str, wants_ipv6: bool, host: &impl Surroundings) -> Result<Vec<IpAddr>> {
    if let Some(addresses) = literal(word) {
        return addresses;
    }
    if !is_host_name(word) {
        return Err(format!(
            "{word:?} is not an address, a range or a host name"
        ));
    }
    let mut all = host
        .look_up(word)
        .map_err(|error| format!("cannot look up {word:?}: {error}"))?;
    if all.iter().any(|address| address.is_ipv6() == wants_ipv6) {
        all.retain(|address| address.is_ipv6() == wants_ipv6);
    }
    all.sort();
    all.dedup();
    Ok(all)
}

/// The mount addresses that a line which begins with `word` is for. A mount by name may get any of
/// the name's addresses.
pub fn servers(word: &str, host: &impl Surroundings) -> Result<Vec<IpAddr>> {
    let mut all = destinations(word, false, host)?;
    if literal(word).is_some() {
        all.truncate(1);
    }
    Ok(all)
}

/// What follows `from`: addresses, an interface, a device or `all`.
fn sources(word: &str, to: IpAddr, host: &impl Surroundings) -> Result<Vec<IpAddr>> {
    if let Some(addresses) = literal(word) {
        return addresses;
    }
    let is_all = word.eq_ignore_ascii_case("all");
    let named = host
        .adapters()
        .iter()
        .filter(|adapter| is_all || adapter.interface == word || adapter.device == word);
    let mut reaching = Vec::from_iter(named.clone().filter(|adapter| adapter.is_on_link(to)));
    if reaching.is_empty() {
        reaching.extend(named.filter(|adapter| host.is_routed(adapter, to)));
    }
    // A second address of an interface is no second adapter.
    reaching.dedup_by_key(|adapter| &adapter.interface);
    match (reaching.is_empty(), is_all) {
        (true, true) => Err(format!("no RDMA interface of this host reaches {to}")),
        (true, false) => Err(format!(
            "{word:?} is no address, and no RDMA interface or device that reaches {to}"
        )),
        (false, _) => Ok(reaching.iter().map(|adapter| adapter.address).collect()),
    }
}

/// The module's lines for one of the file's: one for each of its [`servers`].
pub fn line(text: &str, host: &impl Surroundings) -> Result<Vec<Listed>> {
    if text.contains(['\n', '\r']) {
        return Err("a server's rails go on one line".into());
    }
    let (mut entries, mut options) = (Vec::<Entry>::new(), Options::default());
    let words = Vec::from_iter(words(text).filter(|word| !options.take(word)));
    let servers = servers(words.first().ok_or("it has no address")?, host)?;
    for clause in line::clauses(words.into_iter()) {
        let from = clause.source.transpose().map_err(|why| why.to_string())?;
        for destination in destinations(
            clause.destination,
            servers.iter().all(IpAddr::is_ipv6),
            host,
        )? {
            let sources = from
                .map(|word| sources(word, destination, host))
                .transpose()?;
            for source in sources.map_or(vec![None], |all| all.into_iter().map(Some).collect()) {
                let entry = Entry {
                    rail: Rail {
                        destination,
                        source,
                    },
                    is_standby: clause.is_standby,
                    is_drained: clause.is_drained,
                };
                // A pool's name or range may well hold the mount's address too.
                if !entries.contains(&entry) {
                    entries.push(entry);
                }
            }
        }
        if entries.len() > MAX_RAILS {
            break;
        }
    }
    let for_server = |server| {
        let mut entries = entries.clone();
        entries.sort_by_key(|entry| entry.rail.destination != server);
        Listed::parse(&Listed { entries, options }.to_string()).map_err(|why| why.to_string())
    };
    servers.into_iter().map(for_server).collect()
}
