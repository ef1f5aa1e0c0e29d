// SPDX-License-Identifier: GPL-2.0

//! One reading of all that the module tells this user, by mount and by client.

use crate::{
    connections::{self, Row},
    figures,
    module::Module,
    mounts::{self, Mount},
    refusal::{Refusal, Result},
    text::printable,
};
use serde_json::{json, Value};
use std::{net::IpAddr, path::Path};

/// Mounts that share their connections, as those of one server usually do.
///
/// Connections to one server that no mount here accounts for are a group without mounts. They may
/// be a pNFS data server's, or those of another namespace.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub mounts: Vec<Mount>,
    pub rows: Vec<Row>,
}

impl Group {
    pub fn server(&self) -> String {
        self.rows
            .first()
            .map_or("-".into(), |row| row.text("server"))
    }

    pub fn has_server(&self, host: IpAddr) -> bool {
        let is_its = |mount: &Mount| {
            mount
                .option("addr")
                .is_some_and(|text| text.parse() == Ok(host))
        };
        self.rows.iter().any(|row| row.host("server") == Some(host))
            || self.mounts.iter().any(is_its)
    }

    /// Its first mount point, and how many more it has.
    pub fn name(&self) -> String {
        match &self.mounts[..] {
            [] => "-".into(),
            [only] => printable(&only.point()),
            [first, more @ ..] => format!("{} +{}", printable(&first.point()), more.len()),
        }
    }

    /// An object for each mount.
    pub fn to_json(&self) -> impl Iterator<Item = Value> + '_ {
        let ids = Vec::from_iter(self.rows.iter().map(|row| row.get("id")));
        let state = figures::sum(&self.rows).get("state").clone();
        self.mounts.iter().map(move |mount| {
            json!({ "point": mount.point(), "source": mount.source, "state": state, "ids": ids })
        })
    }
}

/// Sorts the client's lines by the mounts that use them. A mount without any has a group too.
pub fn groups(mounts: Vec<Mount>, rows: &[Row]) -> Vec<Group> {
    let rows = Vec::from_iter(rows.iter().filter(|row| row.get("role") == "client"));
    let mut groups: Vec<(Vec<u64>, Group)> = Vec::new();
    let is_among =
        |xprts: &[u64], row: &Row| row.number("xprt").is_some_and(|xprt| xprts.contains(&xprt));
    for mount in mounts {
        let xprts = mount.xprts();
        match groups
            .iter_mut()
            .find(|(theirs, _)| *theirs == xprts && !xprts.is_empty())
        {
            Some((_, group)) => group.mounts.push(mount),
            None => {
                let own = rows.iter().filter(|row| is_among(&xprts, row));
                let group = Group {
                    mounts: vec![mount],
                    rows: own.map(|&row| row.clone()).collect(),
                };
                groups.push((xprts, group));
            }
        }
    }
    let (claimed, mut groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
    let claimed = claimed.concat();
    for &row in rows.iter().filter(|row| !is_among(&claimed, row)) {
        let is_its =
            |group: &&mut Group| group.mounts.is_empty() && group.server() == row.text("server");
        match groups.iter_mut().find(is_its) {
            Some(group) => group.rows.push(row.clone()),
            None => groups.push(Group {
                mounts: Vec::new(),
                rows: vec![row.clone()],
            }),
        }
    }
    groups
}

#[derive(Default)]
pub struct Snapshot {
    /// The lines of the status file.
    pub rows: Vec<Row>,
    pub groups: Vec<Group>,
    /// The server's clients, and all of them together.
    pub clients: Vec<Row>,
    pub total: Row,
    /// The latest first.
    pub departures: Vec<Row>,
    /// Whether this user sees only the client's side.
    pub is_restricted: bool,
}

fn lines_of(name: &str) -> Vec<Row> {
    connections::read_file(name)
        .unwrap_or_default()
        .lines()
        .map(Row::parse)
        .collect()
}

impl Snapshot {
    /// The server's connections can be thousands, so they are left out unless they are asked for.
    pub fn read(module: &Module, with_server_rows: bool) -> Result<Self> {
        let (text, is_restricted) = match connections::read(module, "connections") {
            Err(why) if why.cause == "not-permitted" => {
                (connections::read(module, "mounts").or(Err(why))?, true)
            }
            other => (other?, false),
        };
        let lines = text
            .lines()
            .filter(|line| with_server_rows || !line.starts_with("role=server "));
        let rows = connections::parse(&Vec::from_iter(lines).join("\n"));
        let mounts = mounts::over_rdma()
            .map_err(|error| Refusal::of_file("read", Path::new(mounts::MOUNTS), &error))?;
        let (mut totals, mut clients): (Vec<_>, Vec<_>) = lines_of("clients")
            .into_iter()
            .partition(|row| row.get("client").is_null());
        clients.sort_by_cached_key(|row| {
            (
                row.count("connections") == 0,
                row.number("gone"),
                row.text("client").parse::<IpAddr>().ok(),
            )
        });
        Ok(Self {
            groups: groups(mounts, &rows),
            rows,
            clients,
            total: totals.pop().unwrap_or_default(),
            departures: lines_of("departures").into_iter().rev().collect(),
            is_restricted,
        })
    }

    pub fn listeners(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.is_listener())
    }

    pub fn connections(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.is_listener())
    }

    /// Whether a line of the rails' states is for the server of one of the mounts.
    pub fn has_server_of(&self, rail: &Row) -> bool {
        let is_ours = |server| self.groups.iter().any(|group| group.has_server(server));
        rail.text("server").parse().is_ok_and(is_ours)
    }

    /// Leaves only the mount that holds `path`, and its connections.
    pub fn only(self, path: &Path) -> Result<Self> {
        let mount = mounts::find(path).map_err(|why| Refusal::new("not-mounted", why))?;
        let mut groups = groups(vec![mount], &self.rows);
        groups.truncate(1);
        Ok(Self {
            rows: groups[0].rows.clone(),
            groups,
            ..Self::default()
        })
    }
}
