// SPDX-License-Identifier: GPL-2.0

//! A line of `/proc/fs/rpcrdma/rails`.
//!
//! ```text
//! ADDRESS [from SOURCE] [standby] [drain] ... [any-source] [trust]
//! remove ADDRESS
//! ```
//!
//! `rpcrdmactl` is built with this file too, so it imports nothing of the module's.

use core::{
    fmt,
    iter,
    net::IpAddr, //
};

/// The most rails that one server can have.
pub(crate) const MAX_RAILS: usize = 64;

/// The most lines that one network namespace can have.
pub(crate) const MAX_LINES: usize = 256;

/// An address of the server, and the local one to reach it from. Without that, routing chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rail {
    pub(crate) destination: IpAddr,
    pub(crate) source: Option<IpAddr>,
}

impl fmt::Display for Rail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.destination)?;
        self.source
            .map_or(Ok(()), |source| write!(f, " from {source}"))
    }
}

/// A rail, with what the administrator says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) rail: Rail,
    /// It is used only while no other works.
    pub(crate) is_standby: bool,
    /// Its connections are to leave it.
    pub(crate) is_drained: bool,
}

fn write_flags(f: &mut fmt::Formatter<'_>, flags: [(bool, &str); 2]) -> fmt::Result {
    let mut set = flags.into_iter().filter(|(is_set, _)| *is_set);
    set.try_for_each(|(_, word)| write!(f, " {word}"))
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rail)?;
        write_flags(
            f,
            [(self.is_standby, "standby"), (self.is_drained, "drain")],
        )
    }
}

/// What holds for a whole line. Each word displays with a space before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    /// A call may be sent again from another source, even if no session keeps it from running twice.
    pub(crate) any_source: bool,
    /// The addresses lead to one server, whatever each says of itself.
    pub(crate) trust: bool,
}

impl Options {
    /// Sets the option that `word` names, and says whether there is one.
    pub(crate) fn take(&mut self, word: &str) -> bool {
        let [any_source, trust] = ["any-source", "trust"].map(|name| is(word, name));
        self.any_source |= any_source;
        self.trust |= trust;
        any_source || trust
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flags(f, [(self.any_source, "any-source"), (self.trust, "trust")])
    }
}

/// What is wrong with a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineError<'a> {
    NotAnAddress(&'a str),
    /// It is no one host's, or means nothing without an interface.
    Unusable(IpAddr),
    /// After this word.
    MissingAddress(&'static str),
    RemovesSeveral,
    MixedFamilies(Rail),
    Repeated(Rail),
    TooManyRails,
    NoRails,
    AllDrained,
}

impl fmt::Display for LineError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotAnAddress(word) => {
                let shown = word.as_bytes().get(..48).unwrap_or(word.as_bytes());
                write!(f, "\"{}\" is not an IP address", shown.escape_ascii())
            }
            Self::Unusable(address) => write!(
                f,
                "{address} is a wildcard, broadcast, multicast or IPv6 link-local address"
            ),
            Self::MissingAddress(word) => write!(f, "an address must follow \"{word}\""),
            Self::RemovesSeveral => f.write_str("\"remove\" takes only the mount's address"),
            Self::MixedFamilies(rail) => write!(f, "{rail} mixes IPv4 and IPv6"),
            Self::Repeated(rail) => write!(f, "{rail} is listed twice"),
            Self::TooManyRails => write!(f, "a server can have at most {MAX_RAILS} rails"),
            Self::NoRails => f.write_str("it has no address"),
            Self::AllDrained => f.write_str("it would drain every rail"),
        }
    }
}

fn is(word: &str, keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword)
}

/// The words of a line, up to its comment.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let text = text.split_once('#').map_or(text, |(before, _)| before);
    text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';'))
        .filter(|word| !word.is_empty())
}

fn address(word: &str) -> Result<IpAddr, LineError<'_>> {
    let address = word
        .parse::<IpAddr>()
        .map_err(|_| LineError::NotAnAddress(word))?
        .to_canonical();
    let is_unusable = match address {
        IpAddr::V4(v4) => v4.is_broadcast(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    match is_unusable || address.is_unspecified() || address.is_multicast() {
        true => Err(LineError::Unusable(address)),
        false => Ok(address),
    }
}

/// What a line says of one destination, before its addresses have been read.
pub(crate) struct Clause<'a> {
    pub(crate) destination: &'a str,
    /// The word after `from`.
    pub(crate) source: Option<Result<&'a str, LineError<'a>>>,
    pub(crate) is_standby: bool,
    pub(crate) is_drained: bool,
}

/// Groups a line's words, which must be without its [`Options`].
pub(crate) fn clauses<'a>(
    words: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = Clause<'a>> {
    let mut words = words.peekable();
    iter::from_fn(move || {
        let mut clause = Clause {
            destination: words.next()?,
            source: None,
            is_standby: false,
            is_drained: false,
        };
        loop {
            let mut take = |keyword| words.next_if(|word| is(word, keyword)).is_some();
            if take("standby") {
                clause.is_standby = true;
            } else if take("drain") {
                clause.is_drained = true;
            } else if clause.source.is_none() && take("from") {
                clause.source = Some(words.next().ok_or(LineError::MissingAddress("from")));
            } else {
                return Some(clause);
            }
        }
    })
}

fn entries(text: &str) -> impl Iterator<Item = Result<Entry, LineError<'_>>> {
    clauses(words(text).filter(|word| !Options::default().take(word))).map(|clause| {
        Ok(Entry {
            rail: Rail {
                destination: address(clause.destination)?,
                source: clause.source.map(|word| address(word?)).transpose()?,
            },
            is_standby: clause.is_standby,
            is_drained: clause.is_drained,
        })
    })
}

/// A valid list of one server's rails.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'a> {
    text: &'a str,
    /// The first address, which is the one that mounts name.
    pub(crate) server: IpAddr,
    pub(crate) options: Options,
}

impl<'a> Line<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, LineError<'a>> {
        let (mut server, mut is_all_drained) = (None, true);
        for (index, entry) in entries(text).enumerate() {
            let Entry {
                rail, is_drained, ..
            } = entry?;
            if index == MAX_RAILS {
                return Err(LineError::TooManyRails);
            }
            if rail
                .source
                .is_some_and(|source| source.is_ipv4() != rail.destination.is_ipv4())
            {
                return Err(LineError::MixedFamilies(rail));
            }
            if entries(text)
                .take(index)
                .flatten()
                .any(|earlier| earlier.rail == rail)
            {
                return Err(LineError::Repeated(rail));
            }
            server = server.or(Some(rail.destination));
            is_all_drained &= is_drained;
        }
        let server = server.ok_or(LineError::NoRails)?;
        if is_all_drained {
            return Err(LineError::AllDrained);
        }
        let mut options = Options::default();
        for word in words(text) {
            options.take(word);
        }
        Ok(Self {
            text,
            server,
            options,
        })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> + 'a {
        entries(self.text).flatten()
    }
}

/// What a line asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Command<'a> {
    /// Adds a server's line, or replaces it.
    Set(Line<'a>),
    Remove(IpAddr),
}

impl<'a> Command<'a> {
    /// A line without words asks for nothing.
    pub(crate) fn parse(text: &'a str) -> Result<Option<Self>, LineError<'a>> {
        let mut words = words(text);
        let command = match words.next() {
            None => return Ok(None),
            Some(first) if is(first, "remove") => match (words.next(), words.next()) {
                (None, _) => return Err(LineError::MissingAddress("remove")),
                (Some(word), None) => Self::Remove(address(word)?),
                _ => return Err(LineError::RemovesSeveral),
            },
            Some(_) => Self::Set(Line::parse(text)?),
        };
        Ok(Some(command))
    }
}
