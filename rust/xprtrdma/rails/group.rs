// SPDX-License-Identifier: GPL-2.0

//! A server's roster under its lock, with the worker that has its rails checked.

use super::{
    check::{
        Check,
        CheckHandler, //
    },
    report::Report,
    roster::Roster, //
};
use crate::{
    endpoint::{
        registry::Registry,
        LocalEnd,
        Reason, //
    },
    os::{
        self,
        compat::GFP_TRY,
        work::{
            Work,
            Worker, //
        }, //
    },
    proto::{
        rails::{
            greeting::Identity,
            line::Rail, //
        },
        Millis, //
    }, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    }, //
};

/// A network namespace's inode number, and the address that mounts name.
pub(super) type GroupKey = (u32, IpAddr);

/// The worker's timer runs only while a transport uses the group, and so holds the module.
#[pin_data]
pub(crate) struct Group {
    pub(super) key: GroupKey,
    #[pin]
    roster: Mutex<Roster>,
    #[pin]
    work: Work<Self>,
    registry: Arc<Registry>,
}

impl Group {
    pub(super) fn new(registry: Arc<Registry>, key: GroupKey) -> Result<Arc<Self>> {
        let queue = registry.owners.clone();
        let group = pin_init!(&this in Self {
            key,
            roster <- new_mutex!(Roster::new(key.1)),
            work <- Work::new(this, queue),
            registry,
        });
        Arc::pin_init(group, GFP_TRY)
    }

    /// For what has no bearing on the checks.
    pub(crate) fn locked<R>(&self, action: impl FnOnce(&mut Roster) -> R) -> R {
        action(&mut self.roster.lock())
    }

    /// Runs `action`, and then has the worker act on what has changed.
    pub(crate) fn change<R>(self: ArcBorrow<'_, Self>, action: impl FnOnce(&mut Roster) -> R) -> R {
        let result = self.locked(action);
        self.schedule();
        result
    }
}

impl Worker for Group {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(self: ArcBorrow<'_, Self>) -> Option<Millis> {
        let now = os::now();
        let start = |net, server, rail| {
            Check::start(
                self.registry.clone(),
                Arc::<Self>::from(self),
                net,
                server,
                rail,
            )
        };
        let (next, has_news) =
            self.locked(|roster| (roster.review(now, start), roster.take_news()));
        if has_news {
            self.registry.wake_members();
        }
        next.map(|due| due - now)
    }
}

impl CheckHandler for Group {
    fn on_answer(
        self: ArcBorrow<'_, Self>,
        rail: Rail,
        local: Option<LocalEnd>,
        identity: Identity,
    ) -> Result<(), Reason> {
        self.change(|roster| roster.on_answer(rail, local, identity))
    }

    fn on_ended(self: ArcBorrow<'_, Self>, check: &Check, report: &Report) {
        self.change(|roster| roster.on_check_ended(check, report));
    }
}
