// SPDX-License-Identifier: GPL-2.0

//! Every network namespace's lines, and the files `rails` and `rail_states`.

use super::{
    group::{
        Group,
        GroupKey, //
    },
    roster::Roster, //
};
use crate::{
    endpoint::registry::Registry,
    os::{
        compat::GFP_TRY,
        global::{
            Global,
            Published, //
        },
        log,
        pernet::{
            self,
            NetHandler, //
        },
        procfs::{
            File,
            Output,
            Reader,
            Show,
            Store, //
        }, //
    },
    proto::rails::line::{
        Command,
        Line,
        MAX_LINES, //
    }, //
};
use core::{
    fmt::Display,
    net::IpAddr,
    str, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// The C library cuts what it writes to `/proc` into pieces of this size.
const STDIO_BUFFER: usize = 1024;

static TABLE: Global<Table> = Global::new();

type Groups = RBTree<GroupKey, Arc<Group>>;

#[pin_data]
pub(crate) struct Table {
    #[pin]
    groups: Mutex<Groups>,
    registry: Arc<Registry>,
}

fn groups_of(groups: &Groups, netns: u32) -> impl Iterator<Item = &Arc<Group>> {
    groups.values().filter(move |group| group.key.0 == netns)
}

/// Says why a write is refused.
fn refuse(error: Error, why: impl Display) -> Error {
    log!(pr_warn, "rails are unchanged: {why}");
    error
}

/// Finds any mistake in a write, before it changes anything.
fn validate(groups: &Groups, netns: u32, text: &str) -> Result {
    let mut lines = groups_of(groups, netns).count();
    for (number, text) in (1..).zip(text.lines()) {
        let refuse = |error, why: &dyn Display| refuse(error, format_args!("line {number}: {why}"));
        let is_listed = |server| groups.get(&(netns, server)).is_some();
        match Command::parse(text).map_err(|why| refuse(EINVAL, &why))? {
            Some(Command::Set(line)) if !is_listed(line.server) => lines += 1,
            Some(Command::Remove(server)) if !is_listed(server) => {
                return Err(refuse(ENOENT, &format_args!("{server} has no line")))
            }
            _ => {}
        }
        if lines > MAX_LINES {
            return Err(refuse(
                ENOSPC,
                &format_args!("at most {MAX_LINES} servers can have rails"),
            ));
        }
    }
    Ok(())
}

impl Table {
    pub(crate) fn get() -> Result<Arc<Self>> {
        TABLE.get()
    }

    pub(crate) fn find(&self, netns: u32, server: IpAddr) -> Option<Arc<Group>> {
        self.groups.lock().get(&(netns, server)).cloned()
    }

    fn set(&self, groups: &mut Groups, netns: u32, line: &Line<'_>) -> Result {
        let key = (netns, line.server);
        if let Some(group) = groups.get(&key) {
            return group.as_arc_borrow().change(|roster| roster.set(line));
        }
        let group = Group::new(self.registry.clone(), key)?;
        group.locked(|roster| roster.set(line))?;
        groups.insert(RBTreeNode::new(key, group, GFP_TRY)?);
        Ok(())
    }

    fn apply(&self, netns: u32, text: &str) -> Result {
        let groups = &mut *self.groups.lock();
        validate(groups, netns, text)?;
        for command in text.lines().filter_map(|text| Command::parse(text).ok()?) {
            match command {
                Command::Set(line) => self.set(groups, netns, &line)?,
                Command::Remove(server) => {
                    if let Some(group) = groups.remove(&(netns, server)) {
                        group.as_arc_borrow().change(Roster::clear);
                    }
                }
            }
        }
        Ok(())
    }

    fn for_each(&self, reader: &Reader, action: impl Fn(&mut Roster)) {
        groups_of(&self.groups.lock(), reader.netns).for_each(|group| group.locked(&action));
    }
}

impl Show for Table {
    fn show(&self, reader: &Reader, output: &Output<'_>) {
        self.for_each(reader, |roster| roster.write_line(output));
    }
}

impl Store for Table {
    fn store(&self, netns: u32, bytes: &[u8]) -> Result {
        if bytes.len() >= STDIO_BUFFER && !bytes.ends_with(b"\n") {
            return Err(refuse(
                EINVAL,
                "a long write must end with a newline, or may have been cut",
            ));
        }
        let text =
            str::from_utf8(bytes).map_err(|_| refuse(EINVAL, "what was written is not text"))?;
        let applied = self.apply(netns, text);
        self.registry.wake_members();
        applied
    }
}

impl NetHandler for Table {
    /// No transport is left in the namespace, so its groups have no users.
    fn on_net_exit(netns: u32) {
        let Ok(table) = Self::get() else { return };
        let groups = &mut *table.groups.lock();
        let first = |groups: &Groups| groups_of(groups, netns).next().map(|group| group.key);
        while let Some(key) = first(groups) {
            groups.remove(&key);
        }
    }
}

struct States(Arc<Table>);

impl Show for States {
    fn show(&self, reader: &Reader, output: &Output<'_>) {
        self.0
            .for_each(reader, |roster| roster.write_status(output));
    }
}

/// Keeps the [`Table`] in service. The fields are dropped in this order.
pub(crate) struct Registration {
    _lines: File<Table>,
    _states: File<States>,
    _pernet: pernet::Registration,
    _published: Published<Table>,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let registry = Registry::get()?;
        let directory = registry.directory.clone();
        let table = pin_init!(Table { groups <- new_mutex!(RBTree::new()), registry });
        let table = Arc::pin_init(table, GFP_KERNEL)?;
        let states = Arc::new(States(table.clone()), GFP_KERNEL)?;
        Ok(Self {
            _published: TABLE.publish(table.clone())?,
            _pernet: pernet::Registration::new::<Table>()?,
            _states: File::read_only(&directory, c"rail_states", states)?,
            _lines: File::writable(&directory, c"rails", table)?,
        })
    }
}
