// SPDX-License-Identifier: GPL-2.0

//! Fast memory registration for a requester: a pool of regions, and those that one RPC uses.
//!
//! The states of a region, and the steps between them, are those of [`Region`].

#![forbid(unsafe_code)]

use crate::{
    ib::{
        Access,
        Chain,
        Domain,
        Free,
        Invalidated,
        Op,
        QueuePair,
        Region,
        Registered,
        SendQueue,
        Ticket, //
    },
    os::{
        lease::{
            ExtentRoom,
            Lease, //
        },
        memory::GFP_TRY,
        trace,
        Errno, //
    },
    proto::{
        call::{
            Offered,
            Role, //
        },
        chunk::Segment, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A connection's free regions. It grows with use, which the credits bound.
pub(crate) struct Pool {
    /// Oldest first: a key has only eight bits that change, so a region should rest long.
    free: KVVec<Region<Free>>,
    /// The regions that exist, free or not. `free` always has room for them all.
    count: usize,
    /// The most pages that one region covers.
    pages: usize,
    /// The connection, for tracepoints.
    id: u64,
}

impl Drop for Pool {
    fn drop(&mut self) {
        trace::xprtrdma_destroymrs(self.id, self.count);
    }
}

impl Pool {
    pub(crate) fn new(id: u64, pages: usize) -> Self {
        Self {
            free: KVVec::new(),
            count: 0,
            pages,
            id,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Sees to it that `count` regions are free. Those it made remain after a failure.
    pub(crate) fn reserve(&mut self, domain: &Arc<Domain>, count: usize) -> Result {
        while self.free.len() < count {
            self.free
                .reserve(self.count + 1 - self.free.len(), GFP_TRY)?;
            self.free
                .push_within_capacity(Region::new(domain, self.pages)?)?;
            self.count += 1;
            trace::xprtrdma_createmrs(self.id, 1);
        }
        Ok(())
    }

    /// Destroys the free regions, but for `keep` of them.
    pub(crate) fn trim(&mut self, keep: usize) {
        let spare = self.free.len().saturating_sub(keep);
        if spare > 0 {
            self.free.truncate(keep);
            self.count -= spare;
            trace::xprtrdma_destroymrs(self.id, spare);
        }
    }

    /// Takes a region out of the pool and out of the count, until the caller has used it.
    fn take(&mut self) -> Result<Region<Free>> {
        let region = self.free.remove(0).map_err(|_| ENOMEM)?;
        self.count -= 1;
        Ok(region)
    }
}

/// The send queue entries of a call with so many segments: two for each, and its Send.
pub(crate) fn tickets_for(segments: usize) -> usize {
    2 * segments + 1
}

enum State<T> {
    /// The ticket is for the invalidation, which must not fail for lack of memory.
    Registered(Region<Registered>, Ticket<T>),
    /// The send queue has the region.
    Invalidating,
    /// The region stays here, so that a late remote invalidation cannot hit its next use.
    Fenced(Region<Free>),
}

struct Part<T> {
    role: Role,
    segment: Segment,
    state: State<T>,
}

/// The memory that one RPC lets the peer reach. `T` is the tag of the send queue.
pub(crate) struct Exposure<T> {
    parts: KVec<Part<T>>,
    /// The connection and the call, for tracepoints.
    owner: (u64, u32),
}

impl<T> Default for Exposure<T> {
    fn default() -> Self {
        Self {
            parts: KVec::new(),
            owner: (0, 0),
        }
    }
}

impl<T: Copy> Exposure<T> {
    /// Gets all the memory that adding `count` segments takes, and a ticket for their Send.
    ///
    /// A failure frees nothing, so what is set aside for when memory has run out stays.
    pub(crate) fn reserve(
        &mut self,
        pool: &mut Pool,
        queues: &mut QueuePair<T>,
        count: usize,
    ) -> Result {
        self.parts.reserve(count, GFP_TRY)?;
        queues.send().reserve_tickets(tickets_for(count))?;
        pool.reserve(queues.domain(), count)
    }

    /// Adds a reserved segment, whose registration joins `chain`.
    ///
    /// The segment is the first `len` bytes of what `lease` returns.
    pub(crate) fn add(
        &mut self,
        pool: &mut Pool,
        queue: &mut SendQueue<T>,
        chain: &mut Chain<T>,
        (xid, role, len): (u32, Role, usize),
        lease: impl FnOnce(&mut ExtentRoom) -> Result<Lease>,
    ) -> Result {
        let (register, invalidate) = (queue.ticket()?, queue.ticket()?);
        let length = len.try_into()?;
        let access = if role == Role::Read {
            Access::Read
        } else {
            Access::Write
        };
        let (id, mut free) = (pool.id, pool.take()?);
        let lease = lease(free.room())?;
        let (region, op) = (free.register(lease, access, xid))
            .inspect_err(|error| trace::xprtrdma_frwr_maperr(id, xid, &Errno(*error)))?;
        pool.count += 1;
        chain.push(register, op);
        let segment = Segment {
            handle: region.key(),
            length,
            offset: region.address(),
        };
        self.owner = (id, xid);
        trace::xprtrdma_mr_map(id, xid, [segment]);
        let state = State::Registered(region, invalidate);
        Ok(self.parts.push_within_capacity(Part {
            role,
            segment,
            state,
        })?)
    }

    pub(crate) fn all_segments(&self) -> impl Iterator<Item = (Role, Segment)> + '_ {
        self.parts.iter().map(|part| (part.role, part.segment))
    }

    pub(crate) fn has_key(&self, key: u32) -> bool {
        self.parts.iter().any(|part| part.segment.handle == key)
    }

    /// Whether invalidating `key` might hit a region that is in use. Some devices ignore the
    /// key's changing byte.
    pub(crate) fn is_exposed_to(&self, key: u32) -> bool {
        let is_hit = |part: &Part<T>| part.segment.handle >> 8 == key >> 8;
        self.parts
            .iter()
            .any(|part| is_hit(part) && matches!(part.state, State::Registered(..)))
    }

    /// Takes note that the peer has invalidated one of the keys, and says if that fenced it.
    pub(crate) fn invalidated(&mut self, proof: Invalidated, queue: &mut SendQueue<T>) -> bool {
        let Some(part) = self
            .parts
            .iter_mut()
            .find(|part| part.segment.handle == proof.key())
        else {
            return false;
        };
        part.state = match mem::replace(&mut part.state, State::Invalidating) {
            State::Registered(region, ticket) => match region.invalidated(proof) {
                Ok(region) => {
                    queue.recycle(ticket);
                    trace::xprtrdma_mr_reminv(self.owner.0, self.owner.1, [part.segment]);
                    trace::xprtrdma_mr_unmap(self.owner.0, self.owner.1, [part.segment]);
                    State::Fenced(region)
                }
                Err(region) => State::Registered(region, ticket),
            },
            other => other,
        };
        matches!(part.state, State::Fenced(_))
    }

    /// Invalidates what is still registered, and returns how many regions that is.
    ///
    /// Each comes back from the queue with `tag`, for [`Exposure::fenced`].
    pub(crate) fn fence(&mut self, queue: &mut SendQueue<T>, tag: T) -> usize {
        if self.is_fenced() {
            return 0;
        }
        let mut chain = Chain::default();
        for part in self.parts.iter_mut() {
            match mem::replace(&mut part.state, State::Invalidating) {
                State::Registered(region, ticket) => {
                    chain.push(ticket, Op::Invalidate(region));
                    chain.tag(tag);
                    trace::xprtrdma_mr_localinv(self.owner.0, self.owner.1, [part.segment]);
                }
                other => part.state = other,
            }
        }
        let count = chain.len();
        queue.submit(chain);
        count
    }

    pub(crate) fn fenced(&mut self, region: Region<Free>) {
        if let Some(part) = self
            .parts
            .iter_mut()
            .find(|part| part.segment.handle == region.key())
        {
            part.state = State::Fenced(region);
            trace::xprtrdma_wc_li_done(self.owner.0, self.owner.1, [part.segment]);
            trace::xprtrdma_mr_unmap(self.owner.0, self.owner.1, [part.segment]);
        }
    }

    /// Whether the peer can reach none of the memory.
    pub(crate) fn is_fenced(&self) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part.state, State::Fenced(_)))
    }

    /// Returns the regions that are fenced, or whose chain was dropped, and destroys any others.
    ///
    /// The exposure is then empty, and keeps its memory for another call.
    pub(crate) fn release(&mut self, pool: &mut Pool) {
        for part in self.parts.drain_all() {
            let free = match part.state {
                State::Fenced(region) => Some(region),
                State::Registered(region, _) => region.cancel().ok(),
                State::Invalidating => None,
            };
            let is_kept = free.is_some_and(|region| pool.free.push_within_capacity(region).is_ok());
            pool.count -= usize::from(!is_kept);
        }
    }
}

impl<T> Offered for Exposure<T> {
    fn segments(&self, role: Role) -> impl Iterator<Item = Segment> {
        self.parts
            .iter()
            .filter(move |part| part.role == role)
            .map(|part| part.segment)
    }
}
