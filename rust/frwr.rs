// SPDX-License-Identifier: GPL-2.0

//! Fast memory registration for a requester: a pool of regions, and those that one RPC uses.
//!
//! The states of a region, and the steps between them, are those of [`MemoryRegion`].

#![forbid(unsafe_code)]

use crate::{
    ib::{
        Access,
        Free,
        Invalidated,
        MemoryRegion,
        Op,
        ProtectionDomain,
        QueuePair,
        Registered,
        SendQueue,
        WrChain,
        WrSlot, //
    },
    os::{
        compat::GFP_TRY,
        page_refs::SpareBvecs,
        trace,
        Errno, //
    },
    proto::{
        call_plan::{
            ChunkKind,
            OfferedChunks, //
        },
        chunk::Segment, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// How a region is taken from the peer, unless the peer has invalidated it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fence {
    LocalInv,
    /// For a device without LOCAL_INV. The call's Send must ask for a completion.
    Deregister,
}

/// Free regions that are destroyed when this is dropped. That takes an adapter a command for each,
/// so it is done where no call waits for it.
#[derive(Default)]
#[must_use = "it is to be dropped after the endpoint's lock"]
pub(crate) struct SurplusRegions {
    _regions: KVVec<MemoryRegion<Free>>,
}

/// Regions for a pool that are made where no reply waits for that. It too takes a command for each.
pub(crate) struct NewRegions(KVVec<MemoryRegion<Free>>);

impl NewRegions {
    pub(crate) fn make(pd: &Arc<ProtectionDomain>, count: usize, pages: usize) -> Result<Self> {
        let mut regions = KVVec::with_capacity(count, GFP_TRY)?;
        for _ in 0..count {
            regions.push_within_capacity(MemoryRegion::new(pd, pages)?)?;
        }
        Ok(Self(regions))
    }
}

/// A connection's free regions. It grows with use, which the credits bound.
pub(crate) struct RegionPool {
    free: KVVec<MemoryRegion<Free>>,
    /// A key has only eight bits that change, so the regions take turns. So many, at the start of
    /// `free`, have yet to have theirs in this round.
    rested: usize,
    /// The regions that exist, free or not. `free` always has room for them all.
    count: usize,
    /// The most pages that one region covers.
    pages: usize,
    /// The connection, for tracepoints.
    id: u64,
}

impl Drop for RegionPool {
    fn drop(&mut self) {
        trace::xprtrdma_destroymrs(self.id, self.count);
    }
}

impl RegionPool {
    pub(crate) fn new(id: u64, pages: usize) -> Self {
        Self {
            free: KVVec::new(),
            rested: 0,
            count: 0,
            pages,
            id,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// How many more regions it takes for `count` to be free.
    pub(crate) fn shortfall(&self, count: usize) -> usize {
        count.saturating_sub(self.free.len())
    }

    fn add(&mut self, make: impl FnOnce(usize) -> Result<MemoryRegion<Free>>) -> Result {
        self.free
            .reserve(self.count + 1 - self.free.len(), GFP_TRY)?;
        self.free.push_within_capacity(make(self.pages)?)?;
        self.count += 1;
        trace::xprtrdma_createmrs(self.id, 1);
        Ok(())
    }

    pub(crate) fn adopt(&mut self, NewRegions(mut regions): NewRegions) -> Result {
        (regions.drain_all()).try_for_each(|region| self.add(|_| Ok(region)))
    }

    /// Sees to it that `count` regions are free. Those it made remain after a failure.
    pub(crate) fn reserve(&mut self, pd: &Arc<ProtectionDomain>, count: usize) -> Result {
        (0..self.shortfall(count)).try_for_each(|_| self.add(|pages| MemoryRegion::new(pd, pages)))
    }

    /// Gives up the free regions, but for `keep` of them. Without memory for that, it keeps all.
    pub(crate) fn trim(&mut self, keep: usize) -> SurplusRegions {
        let spare = self.free.len().saturating_sub(keep);
        let Ok(mut surplus) = KVVec::with_capacity(spare, GFP_TRY) else {
            return SurplusRegions::default();
        };
        while self.free.len() > keep {
            if let Some(region) = self.free.pop() {
                let _ = surplus.push_within_capacity(region);
            }
        }
        if spare > 0 {
            self.count -= spare;
            trace::xprtrdma_destroymrs(self.id, spare);
        }
        SurplusRegions { _regions: surplus }
    }

    /// Gives up all the free regions of a pool that is about to be dropped.
    pub(crate) fn take_free(&mut self) -> SurplusRegions {
        SurplusRegions {
            _regions: mem::take(&mut self.free),
        }
    }

    /// Takes a region out of the pool and out of the count, until the caller has used it.
    fn take(&mut self) -> Result<MemoryRegion<Free>> {
        let last = self.free.len().checked_sub(1).ok_or(ENOMEM)?;
        self.rested = self.rested.wrapping_sub(1).min(last);
        self.free.swap(self.rested, last);
        let region = self.free.pop().ok_or(ENOMEM)?;
        self.count -= 1;
        Ok(region)
    }
}

/// The send queue entries of a call with so many segments: two for each, and its Send.
pub(crate) fn slots_for(segments: usize) -> usize {
    2 * segments + 1
}

enum State<T> {
    /// The slot is for the invalidation, which must not fail for lack of memory.
    Registered(MemoryRegion<Registered>, WrSlot<T>),
    /// The send queue has the region.
    Invalidating,
    /// The region stays here, so that a late remote invalidation cannot hit its next use.
    Fenced(MemoryRegion<Free>),
    Deregistered,
}

struct CallRegion<T> {
    kind: ChunkKind,
    segment: Segment,
    state: State<T>,
}

/// The regions through which the server can reach one call's memory. `T` is the tag of the send
/// queue.
pub(crate) struct CallRegions<T> {
    regions: KVec<CallRegion<T>>,
    /// The connection and the call, for tracepoints.
    traced_as: (u64, u32),
}

impl<T> Default for CallRegions<T> {
    fn default() -> Self {
        Self {
            regions: KVec::new(),
            traced_as: (0, 0),
        }
    }
}

impl<T: Copy> CallRegions<T> {
    /// Gets all the memory that adding `count` segments takes, and a slot for their Send.
    ///
    /// A failure frees nothing, so what is set aside for when memory has run out stays.
    pub(crate) fn reserve(
        &mut self,
        pool: &mut RegionPool,
        qp: &mut QueuePair<T>,
        count: usize,
    ) -> Result {
        self.regions.reserve(count, GFP_TRY)?;
        qp.send().reserve_slots(slots_for(count))?;
        pool.reserve(qp.pd(), count)
    }

    /// Adds a reserved segment, whose registration joins `chain`.
    ///
    /// The segment is the first `len` bytes of the pages that `pages` returns.
    pub(crate) fn add(
        &mut self,
        pool: &mut RegionPool,
        queue: &mut SendQueue<T>,
        chain: &mut WrChain<T>,
        (xid, kind, len): (u32, ChunkKind, usize),
        pages: impl FnOnce(&mut SpareBvecs) -> Result<Access>,
    ) -> Result {
        let register = queue.slot()?;
        let invalidate = queue.slot()?;
        let length = len.try_into()?;
        let (id, mut free) = (pool.id, pool.take()?);
        let access = pages(free.spare_bvecs())?;
        let (region, op) = (free.register(access, xid))
            .inspect_err(|error| trace::xprtrdma_frwr_maperr(id, xid, &Errno(*error)))?;
        pool.count += 1;
        chain.push(register, op);
        let segment = Segment {
            handle: region.key(),
            length,
            offset: region.address(),
        };
        self.traced_as = (id, xid);
        trace::xprtrdma_mr_map(id, xid, [segment]);
        let state = State::Registered(region, invalidate);
        Ok(self.regions.push_within_capacity(CallRegion {
            kind,
            segment,
            state,
        })?)
    }

    pub(crate) fn all_segments(&self) -> impl Iterator<Item = (ChunkKind, Segment)> + '_ {
        self.regions.iter().map(|entry| (entry.kind, entry.segment))
    }

    pub(crate) fn has_key(&self, key: u32) -> bool {
        self.regions.iter().any(|entry| entry.segment.handle == key)
    }

    /// Whether invalidating `key` might hit a region that is in use. Some devices ignore the
    /// key's changing byte.
    pub(crate) fn is_exposed_to(&self, key: u32) -> bool {
        let is_hit = |entry: &CallRegion<T>| entry.segment.handle >> 8 == key >> 8;
        self.regions
            .iter()
            .any(|entry| is_hit(entry) && matches!(entry.state, State::Registered(..)))
    }

    /// Takes note that the peer has invalidated one of the keys, and says if that fenced it.
    pub(crate) fn on_remote_invalidation(
        &mut self,
        proof: Invalidated,
        queue: &mut SendQueue<T>,
    ) -> bool {
        let Some(entry) = self
            .regions
            .iter_mut()
            .find(|entry| entry.segment.handle == proof.key())
        else {
            return false;
        };
        entry.state = match mem::replace(&mut entry.state, State::Invalidating) {
            State::Registered(region, slot) => match region.invalidated(proof) {
                Ok(region) => {
                    queue.recycle(slot);
                    trace::xprtrdma_mr_reminv(self.traced_as.0, self.traced_as.1, [entry.segment]);
                    State::Fenced(region)
                }
                Err(region) => State::Registered(region, slot),
            },
            other => other,
        };
        matches!(entry.state, State::Fenced(_))
    }

    /// Invalidates what is still registered, and returns how many regions that is.
    ///
    /// Each comes back from the queue with `tag`, for [`CallRegions::on_local_invalidation`].
    pub(crate) fn invalidate(&mut self, queue: &mut SendQueue<T>, tag: T) -> usize {
        if self.is_fenced() {
            return 0;
        }
        let mut chain = WrChain::default();
        for entry in self.regions.iter_mut() {
            match mem::replace(&mut entry.state, State::Invalidating) {
                State::Registered(region, slot) => {
                    chain.push(slot, Op::Invalidate(region));
                    chain.tag(tag);
                    trace::xprtrdma_mr_localinv(
                        self.traced_as.0,
                        self.traced_as.1,
                        [entry.segment],
                    );
                }
                other => entry.state = other,
            }
        }
        let count = chain.len();
        queue.submit(chain);
        count
    }

    /// Destroys what is still registered. That does nothing until the call's Send has completed.
    pub(crate) fn deregister(&mut self, queue: &mut SendQueue<T>) -> Result {
        let mut result = Ok(());
        for entry in self.regions.iter_mut() {
            entry.state = match mem::replace(&mut entry.state, State::Deregistered) {
                State::Registered(region, slot) => match region.deregister() {
                    Ok(()) => {
                        queue.recycle(slot);
                        trace::xprtrdma_mr_unmap(
                            self.traced_as.0,
                            self.traced_as.1,
                            [entry.segment],
                        );
                        trace::xprtrdma_destroymrs(self.traced_as.0, 1);
                        State::Deregistered
                    }
                    Err((region, error)) => {
                        result = error.map_or(result, Err);
                        State::Registered(region, slot)
                    }
                },
                other => other,
            };
        }
        result
    }

    /// Takes back a region whose LOCAL_INV has completed.
    pub(crate) fn on_local_invalidation(&mut self, region: MemoryRegion<Free>) {
        if let Some(entry) = self
            .regions
            .iter_mut()
            .find(|entry| entry.segment.handle == region.key())
        {
            entry.state = State::Fenced(region);
            trace::xprtrdma_wc_li_done(self.traced_as.0, self.traced_as.1, [entry.segment]);
        }
    }

    /// Gives up the pages of the regions that are fenced. A reply in them is read only after this.
    pub(crate) fn unmap(&mut self) {
        for entry in self.regions.iter_mut() {
            if let State::Fenced(region) = &mut entry.state {
                if region.unmap() {
                    trace::xprtrdma_mr_unmap(self.traced_as.0, self.traced_as.1, [entry.segment]);
                }
            }
        }
    }

    /// Whether the peer can reach none of the memory.
    pub(crate) fn is_fenced(&self) -> bool {
        self.regions
            .iter()
            .all(|entry| matches!(entry.state, State::Fenced(_) | State::Deregistered))
    }

    /// Returns the regions that are fenced, or whose chain was dropped, and destroys any others.
    ///
    /// The list is then empty, and keeps its memory for another call.
    pub(crate) fn release(&mut self, pool: &mut RegionPool) {
        for entry in self.regions.drain_all() {
            let free = match entry.state {
                State::Fenced(region) => Some(region),
                State::Registered(region, _) => region.cancel().ok(),
                State::Invalidating | State::Deregistered => None,
            };
            let is_kept = free.is_some_and(|mut region| {
                region.unmap();
                pool.free.push_within_capacity(region).is_ok()
            });
            pool.count -= usize::from(!is_kept);
        }
    }
}

impl<T> OfferedChunks for CallRegions<T> {
    fn segments(&self, kind: ChunkKind) -> impl Iterator<Item = Segment> {
        self.regions
            .iter()
            .filter(move |entry| entry.kind == kind)
            .map(|entry| entry.segment)
    }
}
