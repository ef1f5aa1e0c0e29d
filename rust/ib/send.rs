// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_post_send`: a short send queue, with a software queue behind it.
//!
//! Submitting never fails and never waits. Whatever does not fit the hardware's queue is posted
//! when completions have made room, so even whoever polls for them may submit.
//!
//! # Examples
//!
//! ```ignore
//! let mut chain = WrChain::default();
//! chain.push(queue.slot()?, Op::Write(data, remote));
//! chain.push(queue.slot()?, Op::Send(reply, None));
//! chain.tag(xid);
//! queue.submit(chain);
//! let posted = queue.post(false)?;
//!
//! // After `Completion::Sent`:
//! while let Some(SendDone { tag, .. }) = queue.next_done() {}
//! ```

use super::{
    buffer::BufferPool,
    chain::Work,
    error::Opcode,
    ledger::{
        Entry,
        Ledger, //
    },
    work_request::Target,
    Buffer,
    Free,
    Lease,
    MappedWrites,
    MemoryRegion,
    Op,
    WrChain,
    WrSlot, //
};
use crate::{
    os::{
        self,
        bindings,
        fifo::Fifo,
        page_refs::Run, //
    },
    proto::{
        probing::Probing,
        Millis, //
    }, //
};
use core::{
    iter,
    mem,
    ptr, //
};
use kernel::prelude::*;

/// What comes back from a tagged operation that has succeeded.
pub(crate) struct SendDone<T> {
    pub(crate) tag: T,
    /// The region, if the operation invalidated one.
    pub(crate) region: Option<MemoryRegion<Free>>,
}

/// How far posting got. The worse of two outcomes is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[must_use = "if memory ran out, no completion may come to prompt another try"]
pub(crate) enum Posted {
    /// Everything is posted, or waits for a completion that is sure to come.
    All,
    /// Memory ran out, so the caller must try again later.
    OutOfMemory,
}

impl Posted {
    /// Takes `ENOMEM` as a reason to wait, not as an error.
    pub(crate) fn from_result(result: Result) -> Result<Self> {
        match result {
            Err(ENOMEM) => Ok(Self::OutOfMemory),
            other => other.map(|()| Self::All),
        }
    }
}

/// How many pages one operation can cover on this queue pair.
#[derive(Clone, Copy)]
pub(crate) struct WrLimits {
    /// For an RDMA Read or Write.
    pub(crate) rw_pages: usize,
    /// Whether those may go through a region, which bounce buffers may then be part of.
    pub(crate) rw_uses_regions: bool,
    /// For [`super::MappedPages`]. It can be none.
    pub(crate) send_pages: usize,
    pub(crate) run: Run,
    /// Whether [`MappedWrites`] may be used. They must hold nothing that other work can be short
    /// of, as it can of regions and bounce buffers.
    pub(crate) maps_ahead: bool,
    /// Whether a Read is known to have all its bytes only when a later one has succeeded. That one
    /// may fetch some of the same bytes again.
    pub(crate) confirms_reads: bool,
}

/// The send side of a queue pair.
///
/// # Invariants
///
/// An entry that the device may know of stays in `ledger` until it has succeeded, or until the
/// queue pair is destroyed. Entries outside `waiting`, `ledger` and `written` are not prepared.
pub(crate) struct SendQueue<T, Tail: ?Sized = [()]> {
    /// First, so that the mappings go before the buffers in the entries.
    buffers: BufferPool,
    target: Target,
    waiting: Fifo<Entry<Work<T>>>,
    /// How many of those end a chain.
    waiting_chains: usize,
    ledger: Ledger<Work<T>>,
    /// Those of [`SendQueue::submit_after`]'s Writes that have succeeded. They are still mapped.
    written: Fifo<Entry<Work<T>>>,
    /// The last of these is kept for a probe.
    spare: Fifo<Entry<Work<T>>>,
    limits: WrLimits,
    /// Without probes nothing could fetch a completion later, so every chain asks for one.
    pub(super) probing: Probing,
    /// How many Reads and Writes have been posted, and whether the next lacks memory.
    transfers: u64,
    is_out_of_memory: bool,
    write_bytes: usize,
    sends_with_pages: usize,
    /// Whether a post has failed, so that the ledger has entries that the device never saw.
    is_broken: bool,
    /// A queue is lent out unsized, so that it cannot be swapped with another queue pair's.
    _tail: Tail,
}

/// A [`SendQueue`] as its queue pair holds it.
pub(super) type OwnedSendQueue<T> = SendQueue<T, [(); 0]>;

impl<T> OwnedSendQueue<T> {
    pub(super) fn new(
        target: Target,
        buffers: BufferPool,
        depth: usize,
        limits: WrLimits,
        for_probe: WrSlot<T>,
        probing: Probing,
    ) -> Self {
        let mut spare = Fifo::default();
        spare.push_back(for_probe.0);
        // INVARIANT: The only entry is a spare one, which is not prepared.
        Self {
            buffers,
            target,
            waiting: Fifo::default(),
            waiting_chains: 0,
            ledger: Ledger::new(depth),
            written: Fifo::default(),
            spare,
            limits,
            probing,
            transfers: 0,
            is_out_of_memory: false,
            write_bytes: 0,
            sends_with_pages: 0,
            is_broken: false,
            _tail: [],
        }
    }
}

impl<T> SendQueue<T> {
    pub(crate) fn limits(&self) -> WrLimits {
        self.limits
    }

    pub(crate) fn probing(&self) -> Probing {
        self.probing
    }

    /// How many operations wait for room in the hardware's queue.
    pub(crate) fn backlog(&self) -> usize {
        self.waiting.len()
    }

    /// How many chains those operations belong to.
    pub(crate) fn waiting_chains(&self) -> usize {
        self.waiting_chains
    }

    /// How many operations have completed, and wait for [`SendQueue::next_done`].
    pub(crate) fn completed(&self) -> usize {
        self.ledger.completed()
    }

    /// The bytes that unfinished Writes hold.
    pub(crate) fn write_bytes(&self) -> usize {
        self.write_bytes
    }

    /// While a completion is due, the number so far. If that stands still, so does the queue.
    pub(crate) fn progress(&self) -> Option<u64> {
        self.ledger.progress()
    }

    /// While a Read or Write lacks memory or a mapping, the number of those posted so far.
    pub(crate) fn progress_without_memory(&self) -> Option<u64> {
        self.is_out_of_memory.then_some(self.transfers)
    }

    pub(crate) fn buffer(&mut self) -> Result<Buffer> {
        self.buffers.take().inspect_err(|_| self.reclaim())
    }

    pub(crate) fn slot(&mut self) -> Result<WrSlot<T>> {
        if self.spare.len() > 1 {
            if let Some(entry) = self.spare.pop_front() {
                return Ok(WrSlot(entry));
            }
        }
        WrSlot::new().inspect_err(|_| self.reclaim())
    }

    /// Sees to it that the next `count` slots need no memory. Those it got remain after a failure.
    pub(crate) fn reserve_slots(&mut self, count: usize) -> Result {
        while self.spare.len() <= count {
            let slot = WrSlot::new().inspect_err(|_| self.reclaim())?;
            self.recycle(slot);
        }
        Ok(())
    }

    /// Keeps an unused slot for later.
    pub(crate) fn recycle(&mut self, slot: WrSlot<T>) {
        self.spare.push_front(slot.0);
    }

    /// Frees the buffers and slots that are not in use, but for one buffer and so many slots.
    pub(super) fn trim(&mut self, slots: usize) {
        self.buffers.trim(1);
        self.spare.shrink_to(slots + 1);
    }

    /// Sees to it that a completion is due after the next post. This needs no memory.
    ///
    /// `silence` is how long the peer has been expected to speak, if it has.
    #[cold]
    pub(crate) fn probe(&mut self, silence: Millis) {
        if self.progress().is_some() || !self.probing.allows_probe(os::now()) {
            return;
        }
        // With no entry to spare, a probe is under way already.
        if let Some(mut entry) = self.spare.pop_front() {
            self.probing.probed(os::now(), silence);
            entry.work.op = Some(Op::Probe);
            entry.is_read = false;
            entry.is_awaited = true;
            entry.ends_chain = true;
            // It goes first, since what waits may be short of the very things that it frees.
            self.waiting.push_front(entry);
            self.waiting_chains += 1;
        }
    }

    /// Gets back the buffers and slots of unsignalled work, for when no more can be had.
    fn reclaim(&mut self) {
        if self.ledger.has_unsignalled() {
            self.probe(0);
        }
    }

    /// Sees to it that the Sends which hold pages get a completion. They do not ask for one.
    pub(crate) fn release_pages(&mut self) {
        if self.sends_with_pages > 0 {
            self.probe(0);
        }
    }

    /// Queues a chain for the next [`SendQueue::post`].
    pub(crate) fn submit(&mut self, WrChain(chain): WrChain<T>) {
        self.enqueue(chain);
    }

    fn enqueue(&mut self, mut chain: Fifo<Entry<Work<T>>>) {
        for entry in chain.iter_mut() {
            let Work { op, tag, .. } = &entry.work;
            match op {
                Some(Op::Write(pages, _)) => self.write_bytes += pages.len(),
                Some(Op::SendWithPages(..)) => self.sends_with_pages += 1,
                _ => {}
            }
            entry.is_read = matches!(op, Some(Op::Read(..)));
            entry.is_awaited = tag.is_some() || op.as_ref().is_some_and(Op::is_awaited);
            entry.ends_chain = false;
        }
        if let Some(last) = chain.back_mut() {
            last.ends_chain = true;
            self.waiting_chains += 1;
            last.is_awaited |= self.probing.is_off()
                || self.target.pd.device.quirks.splits_unsignalled
                    && last.work.op.as_ref().is_some_and(Op::is_long_send);
        }
        self.waiting.append(chain);
    }

    /// Queues `writes` and `rest` as one chain. Another queue's Writes are refused.
    pub(crate) fn submit_after(&mut self, mut writes: MappedWrites<T>, rest: WrChain<T>) -> Result {
        if writes.lease.target.qp != self.target.qp {
            return Err(EINVAL);
        }
        // INVARIANT: They are prepared for our target, and go straight to `waiting`.
        let mut chain = mem::take(&mut writes.entries);
        chain.append(rest.0);
        self.enqueue(chain);
        Ok(())
    }

    /// Queues a chain of one operation.
    pub(crate) fn submit_one(&mut self, op: Op) -> Result {
        let mut chain = WrChain::default();
        chain.push(self.slot()?, op);
        self.submit(chain);
        Ok(())
    }

    /// Whether [`SendQueue::post`] has held some work back.
    pub(crate) fn is_holding(&self) -> bool {
        self.ledger.has_batch()
    }

    /// Posts as much of what was submitted as fits. After an error the queue is of no more use.
    ///
    /// If it `may_hold`, and there is no Read, Write or backlog, the work is only made ready. It
    /// then shares the doorbell of a later post, which the caller must see to.
    #[inline]
    pub(crate) fn post(&mut self, may_hold: bool) -> Result<Posted> {
        match self.waiting.is_empty() && (may_hold || !self.is_holding()) {
            true => Ok(Posted::All),
            false => self.post_waiting(may_hold),
        }
    }

    #[inline(never)]
    fn post_waiting(&mut self, may_hold: bool) -> Result<Posted> {
        let transfers = self.transfers;
        let prepared = Posted::from_result(self.fill_batch());
        let outcome = match may_hold && self.waiting.is_empty() && self.transfers == transfers {
            true => prepared,
            false => self.post_batch().and(prepared),
        };
        self.is_out_of_memory = outcome == Ok(Posted::OutOfMemory);
        outcome
    }

    /// Prepares waiting entries and moves them to the ledger's batch, until one must go on waiting.
    fn fill_batch(&mut self) -> Result {
        while let Some(entry) = self.waiting.front_mut() {
            let op = entry.work.op.as_ref().ok_or(EINVAL)?;
            let requests = &mut entry.work.requests;
            // SAFETY: The entry is on the heap, and stays with this queue until it is finished.
            entry.cost = match unsafe { requests.prepare(op, &self.target, &self.buffers) } {
                // Posted work holds the regions that this waits for.
                Err(EAGAIN) if self.target.has_rw_regions && self.ledger.is_in_use() => break,
                other => other?,
            };
            if !self.ledger.has_room(entry.cost)? {
                break;
            }
            // SAFETY: It has just been prepared, and the batch is posted in order.
            unsafe { entry.work.requests.commit(op) };
            self.transfers += u64::from(entry.work.requests.is_mapped());
            if let Some(entry) = self.waiting.pop_front() {
                self.waiting_chains -= usize::from(entry.ends_chain);
                self.ledger.add(entry);
            }
        }
        Ok(())
    }

    /// Links the batch and posts it. That takes one doorbell, and one more for each signalled Read
    /// or Write that is not its last entry.
    fn post_batch(&mut self) -> Result {
        let mut first = ptr::null_mut();
        let mut batch = self.ledger.close_batch(!self.waiting.is_empty(), |entry| {
            let id = entry.id();
            let is_signalled = entry.is_signalled();
            // SAFETY: `fill_batch` prepared the entry with this target, and committed it. `first`
            // is null or the next entry's, and both are posted below.
            first = unsafe {
                entry
                    .work
                    .requests
                    .link(&self.target, id, is_signalled, first)
            };
        });
        let further = batch
            .iter_mut()
            .map(|entry| entry.work.requests.next_list());
        let posted = Iterator::chain(iter::once(first), further)
            .filter(|list| !list.is_null())
            .try_for_each(|list| {
                // SAFETY: The list has just been linked, and the ledger is about to keep what its
                // requests point to.
                unsafe { self.target.post(list) }
            });
        // INVARIANT: The ledger has the entries, even if the device took only some of them.
        self.ledger.record(batch);
        self.is_broken |= posted.is_err();
        posted
    }

    /// Takes in a successful completion.
    pub(super) fn complete(&mut self, id: u64) {
        if !self.is_broken {
            self.ledger.complete(id);
        }
    }

    /// Takes in a failed completion, and returns what its work request was to do.
    pub(super) fn fail(&mut self, id: u64) -> Opcode {
        // `rdma_rw` gives an id to none of a context's requests but a signalled last one.
        let is_its = |entry: &&mut Entry<Work<T>>| {
            entry.id() == id || (id == 0 && entry.work.requests.is_mapped())
        };
        let op = self
            .ledger
            .posted()
            .find(is_its)
            .and_then(|entry| entry.work.op.as_ref());
        let opcode = op.map_or(Opcode::Unknown, Op::opcode);
        if !self.is_broken {
            self.ledger.fail(id);
        }
        opcode
    }

    /// Releases completed operations up to the next one that has a tag, and returns that.
    pub(crate) fn next_done(&mut self) -> Option<SendDone<T>> {
        loop {
            let mut entry = self.ledger.pop_completed()?;
            let Work {
                requests,
                op,
                tag,
                is_leased,
            } = &mut entry.work;
            if let (Some(Op::Write(pages, _)), true) = (&op, is_leased) {
                self.write_bytes -= pages.len();
                self.written.push_back(entry);
                continue;
            }
            // SAFETY: The work has completed, and was prepared with this operation and target.
            unsafe { requests.finish(op.as_ref()?, &self.target) };
            let mut region = None;
            // An operation is large, so the others are dropped where they are.
            match op {
                Some(Op::Invalidate(_)) => {
                    if let Some(Op::Invalidate(registered)) = op.take() {
                        // SAFETY: The region's LOCAL_INV has succeeded.
                        region = Some(unsafe { registered.release() });
                    }
                    self.target.pd.device.note_support(Opcode::LocalInv, true);
                }
                Some(Op::Register(_)) => self.target.pd.count_completed_registration(),
                Some(Op::Probe) => {
                    self.target.pd.device.note_support(Opcode::Probe, true);
                    // On iWARP a completion says nothing of the peer.
                    if !self.target.pd.id.is_iwarp() {
                        self.probing = Probing::Taken;
                    }
                }
                Some(Op::Write(pages, _)) => self.write_bytes -= pages.len(),
                Some(Op::SendWithPages(..)) => self.sends_with_pages -= 1,
                _ => {}
            }
            *op = None;
            let tag = tag.take();
            // INVARIANT: `finish` has left the entry unprepared.
            self.spare.push_front(entry);
            if let Some(tag) = tag {
                return Some(SendDone { tag, region });
            }
        }
    }

    pub(crate) fn lease(&self) -> Lease {
        // SAFETY: The queue pair lends out its send queue only until it is dropped, and then calls
        // nothing that makes a lease.
        unsafe { Lease::new(&self.target) }
    }

    /// Those of [`SendQueue::submit_after`]'s Writes that [`SendQueue::next_done`] has come past, for
    /// the caller to drop.
    #[inline]
    pub(crate) fn take_written(&mut self) -> Option<MappedWrites<T>> {
        // INVARIANT: They were prepared with our target, and have had their completion.
        (!self.written.is_empty()).then(|| MappedWrites {
            entries: mem::take(&mut self.written),
            lease: self.lease(),
        })
    }

    /// Whether completions say what the device has done. They do not after a failed post.
    pub(super) fn is_trackable(&self) -> bool {
        !self.is_broken
    }

    /// Whether the device may still be using a mapping that `rdma_rw` made.
    pub(super) fn has_rw_in_flight(&mut self) -> bool {
        self.ledger
            .posted()
            .any(|entry| entry.work.requests.is_mapped())
    }

    /// Gives back what `rdma_rw` took from the queue pair. The pages stay until `self` is dropped.
    ///
    /// # Safety
    ///
    /// Either `qp` is the queue pair and [`SendQueue::has_rw_in_flight`] is false, or that has been
    /// destroyed and `qp` is its stand-in. `self` is only dropped after this.
    pub(super) unsafe fn destroy_rw_contexts(&mut self, qp: *mut bindings::ib_qp) {
        // INVARIANT: Only `finish` uses the target from now on, and it takes a stand-in.
        self.target.qp = qp;
        let ours = Iterator::chain(self.waiting.iter_mut(), self.written.iter_mut());
        for entry in Iterator::chain(ours, self.ledger.all()) {
            if let Some(op) = &entry.work.op {
                // SAFETY: By the safety requirements, no Read or Write is in the device's hands.
                // Finishing any other work frees nothing.
                unsafe { entry.work.requests.finish(op, &self.target) };
            }
        }
    }
}
