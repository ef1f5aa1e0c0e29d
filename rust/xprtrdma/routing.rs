// SPDX-License-Identifier: GPL-2.0

//! One transport's choice of route, and the rule that keeps a call from running twice.
//!
//! Without a session, only the server's reply cache knows a call that is sent again, and it goes by
//! the client's address. So while such a transport has a call without a reply, it is pinned to its
//! source.

use super::{
    rails::{
        Group,
        Outlook,
        Report,
        Roster,
        Stage,
        Table,
        User, //
    },
    route::Route, //
};
use crate::{
    endpoint::{
        status::OnDevice,
        Cause,
        LocalEnd,
        Reason, //
    },
    ib::{
        DeviceEvent,
        DeviceKey, //
    },
    os::{
        self,
        log, //
    },
    proto::{
        log_limit::LogLimit,
        rails::{
            greeting::Identity,
            line::Rail,
            placement::Motive, //
        },
        Millis, //
    },
    sunrpc::{
        client::{
            ConnectingTask,
            MountKey, //
        },
        Xprt, //
    }, //
};
use core::{
    fmt,
    mem,
    net::{
        IpAddr,
        SocketAddr, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// `nfsd4_create_session` confirms a new client ID only from the address that asked for it, and NFS
/// does not recover from its `NFS4ERR_CLID_INUSE`. After a lease, the server has forgotten the ID.
const UNCONFIRMED_FOR: Millis = 120_000;

/// How many moves a transport may log in a burst.
const LOG_BURST: u64 = 10;

/// Why the latest connection ended.
#[derive(Clone, Copy)]
enum Departure {
    Planned(Motive),
    Lost(Reason),
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lost(reason) => return reason.fmt(f),
            Self::Planned(Motive::Balance) => "to balance the rails",
            Self::Planned(Motive::Drained) => "its rail is being drained",
            Self::Planned(Motive::Removed) => "its rail was removed",
            Self::Planned(Motive::Down) => "its rail is down",
        })
    }
}

/// A connection that came up.
#[derive(Clone, Copy)]
struct Previous {
    route: Route,
    local: LocalEnd,
}

pub(super) struct Routing {
    table: Arc<Table>,
    xprt: Arc<Xprt>,
    user: User,
    /// The mount's address, from the first request to connect on.
    server: Option<SocketAddr>,
    /// The server's rails, which it has joined. It keeps those of a line that has been removed for
    /// as long as it may have to go back to one.
    group: Option<Arc<Group>>,
    has_sessions: bool,
    /// Until when a client ID may be waiting to be confirmed.
    unconfirmed_until: Millis,
    attempts: usize,
    previous: Option<Previous>,
    departure: Option<Departure>,
    log: LogLimit,
}

impl Routing {
    pub(super) fn new(xprt: Arc<Xprt>, id: u64) -> Result<Self> {
        Ok(Self {
            table: Table::get()?,
            xprt,
            user: User {
                id,
                mount: MountKey::default(),
            },
            server: None,
            group: None,
            has_sessions: false,
            unconfirmed_until: 0,
            attempts: 0,
            previous: None,
            departure: None,
            log: LogLimit::default(),
        })
    }

    pub(super) fn has_rails(&self) -> bool {
        self.group.is_some()
    }

    /// [`Group::locked`], if it has rails.
    fn locked<R>(&self, action: impl FnOnce(&mut Roster) -> R) -> Option<R> {
        Some(self.group.as_ref()?.locked(action))
    }

    /// [`Group::change`], if it has rails.
    fn change<R>(&self, action: impl FnOnce(&mut Roster) -> R) -> Option<R> {
        Some(self.group.as_ref()?.as_arc_borrow().change(action))
    }

    /// Joins the rails that the server has now, if it has any.
    pub(super) fn refresh(&mut self) -> Result {
        let Some(server) = self.server else {
            return Ok(());
        };
        let net = self.xprt.net();
        let listed = self.table.find(net.inode(), server.ip());
        let is_joined = |group: &Arc<Group>| {
            self.group
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, group))
        };
        if let Some(group) = listed.filter(|group| !is_joined(group)) {
            let user = self.user;
            if group
                .as_arc_borrow()
                .change(|roster| roster.join(user, net, server.port()))?
            {
                self.leave();
                self.group = Some(group);
            }
        }
        Ok(())
    }

    /// This must be called before the transport goes.
    pub(super) fn leave(&mut self) {
        self.change(|roster| roster.leave(self.user.id));
        self.group = None;
    }

    /// Notes that a client ID has been asked for, or else that it has been confirmed.
    pub(super) fn set_unconfirmed(&mut self, is_unconfirmed: bool) {
        self.unconfirmed_until = if is_unconfirmed {
            os::now() + UNCONFIRMED_FOR
        } else {
            0
        };
    }

    fn is_unconfirmed(&self) -> bool {
        os::now() < self.unconfirmed_until
    }

    /// The source that the next connection must have, if it must.
    fn pin(&self) -> Option<IpAddr> {
        let may_replay = self.has_sessions
            || self.xprt.has_backchannel()
            || self.locked(|roster| roster.allows_any_source()) == Some(true);
        let is_pinned = self.is_unconfirmed() || !may_replay && self.xprt.unanswered() > 0;
        self.previous
            .filter(|_| is_pinned)
            .map(|previous| previous.local.address.ip())
    }

    /// Chooses where the next attempt goes. There is no connection meanwhile, so no call can be sent.
    pub(super) fn choose(&mut self, task: &ConnectingTask) -> Result<Route> {
        let server = task.peer;
        if let Some(former) = self
            .server
            .replace(server)
            .filter(|former| *former != server)
        {
            self.leave();
            self.previous.take_if(|_| former.ip() != server.ip());
        }
        (self.user.mount, self.has_sessions) = (task.mount, task.has_sessions);
        self.refresh()?;
        self.attempts = self.attempts.wrapping_add(1);

        let pin = self.pin();
        let chosen = self.locked(|roster| roster.choose(self.user, pin, self.attempts));
        // If no listed rail has the source, it goes back the way that it came.
        let previous = self
            .previous
            .filter(|_| pin.is_some())
            .map(|previous| previous.route);
        let rail = chosen.and_then(|rail| rail.or_else(|| previous?.rail));
        if let Some(rail) = rail {
            return Ok(Route {
                source: rail.source.or(pin),
                ..Route::over(rail, server)
            });
        }
        let was_direct =
            previous.is_none_or(|route| route.rail.is_none() && route.source.is_none());
        let source = pin.filter(|_| self.has_rails() || !was_direct);
        if self.locked(|roster| roster.is_removed()) == Some(true) {
            self.leave();
        }
        Ok(Route {
            source,
            ..Route::direct(server)
        })
    }

    fn outlook_with(&self, route: &Route, pin: Option<IpAddr>) -> Outlook {
        self.locked(|roster| roster.outlook(self.user, route.rail, pin))
            .unwrap_or_default()
    }

    /// Where the connection would stand if it ended now.
    pub(super) fn outlook(&self, route: &Route) -> Outlook {
        self.outlook_with(route, self.pin())
    }

    /// Whether the server has another rail that may work, even if not for this connection.
    pub(super) fn has_other_rail(&self, route: &Route) -> bool {
        self.outlook_with(route, None).has_alternative
    }

    /// Says why a connection that works should move between two calls, if it should.
    pub(super) fn advise(&self, route: &Route, may_move: bool) -> Option<Motive> {
        let may_move = may_move && !self.is_unconfirmed();
        self.locked(|roster| {
            roster.place(self.user, route.rail);
            may_move.then(|| roster.advise(self.user, route.rail))?
        })?
    }

    /// Has the rails checked, because a connection has fallen silent.
    pub(super) fn on_silence(&self, now: Millis) {
        self.change(|roster| roster.doubt_all(now));
    }

    pub(super) fn on_device_event(&self, device: DeviceKey, event: DeviceEvent) {
        self.change(|roster| roster.on_device_event(device, event));
    }

    /// Takes in the answer to a greeting. An error means that the connection must not be used.
    pub(super) fn on_answer(
        &self,
        rail: Rail,
        local: Option<LocalEnd>,
        identity: Identity,
    ) -> Result<(), Reason> {
        self.change(|roster| roster.on_answer(rail, local, identity))
            .unwrap_or(Err(Reason::Closed))
    }

    /// Notes a connection that has come up. Returns whether that was a move, which it logs.
    pub(super) fn on_connected(&mut self, route: Route, local: LocalEnd) -> bool {
        self.locked(|roster| roster.set_connected(self.user, route.rail));
        let previous = mem::replace(&mut self.previous, Some(Previous { route, local }));
        let Some((from, why)) = previous.zip(self.departure.take()) else {
            return false;
        };
        let is_move = (from.route.rail.is_some() || route.rail.is_some())
            && (from.route.peer().ip(), from.local.address.ip())
                != (route.peer().ip(), local.address.ip());
        if is_move && self.log.allow(os::now(), LOG_BURST) {
            log!(
                pr_info,
                "moved connection {} of server {} from {}{} to {}{}: {why}",
                self.user.id,
                route.server.ip(),
                from.route.peer().ip(),
                OnDevice(Some(from.local)),
                route.peer().ip(),
                OnDevice(Some(local)),
            );
        }
        is_move
    }

    /// Notes that the connection is about to be closed, in order to move.
    pub(super) fn on_leaving(&mut self, motive: Motive) {
        self.departure = Some(Departure::Planned(motive));
    }

    /// Notes the end of a connection or an attempt. Returns whether the next will take another rail.
    pub(super) fn on_closed(
        &mut self,
        route: &Route,
        local: Option<LocalEnd>,
        began: Millis,
        stage: Stage,
        reason: Reason,
    ) -> bool {
        if stage == Stage::Up && reason != Reason::Closed {
            self.departure = Some(Departure::Lost(reason));
        }
        let report = route.rail.map(|rail| Report {
            rail,
            local,
            began,
            stage,
            reason,
        });
        self.change(|roster| {
            roster.set_connected(self.user, None);
            report.inspect(|report| roster.on_report(report));
        });
        let is_blamed = report.is_some_and(|report| report.fault().is_some());
        (is_blamed || reason == Reason::GaveUp(Cause::RailDown))
            && self.outlook(route).has_alternative
    }
}
