// SPDX-License-Identifier: GPL-2.0

//! A short send queue with a software queue behind it, and the ledger of what is posted.
//!
//! Submitting never fails and never waits. Whatever does not fit the hardware's queue is posted
//! when completions have made room, so even whoever polls for them may submit.

use super::{
    work::{
        Target,
        Work, //
    },
    Buffer,
    Free,
    Op,
    Region, //
};
use crate::os::{
    bindings,
    fifo::{
        Fifo,
        Node, //
    }, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// At most this many work requests go unsignalled in a row.
const BATCH: usize = 32;

struct Entry<T> {
    work: Work,
    op: Option<Op>,
    tag: Option<T>,
    ends_chain: bool,
    signalled: bool,
}

/// Room in a [`SendQueue`] for one operation, taken ahead so that using it cannot fail.
pub(crate) struct Ticket<T>(Node<Entry<T>>);

impl<T> Ticket<T> {
    pub(super) fn new() -> Result<Self> {
        let entry = Entry {
            work: Work::new(),
            op: None,
            tag: None,
            ends_chain: false,
            signalled: false,
        };
        Node::new(entry).map(Self)
    }
}

/// Operations to be submitted together.
pub(crate) struct Chain<T>(Fifo<Entry<T>>);

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Self(Fifo::default())
    }
}

impl<T> Chain<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn push(&mut self, Ticket(mut entry): Ticket<T>, op: Op) {
        entry.op = Some(op);
        self.0.push_back(entry);
    }

    /// Has `tag` come back with the last operation so far. An empty chain returns it at once.
    pub(crate) fn tag(&mut self, tag: T) -> Option<T> {
        match self.0.back_mut() {
            Some(last) => last.tag.replace(tag),
            None => Some(tag),
        }
    }
}

/// What comes back from an operation that has succeeded.
pub(crate) struct Retired<T> {
    pub(crate) tag: T,
    /// The region, if the operation invalidated one.
    pub(crate) region: Option<Region<Free>>,
}

/// How far posting got. The worse of two outcomes is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flushed {
    /// Everything is posted, or waits for a completion that is sure to come.
    Done,
    /// Memory ran out, so the caller must try again later.
    Starved,
}

impl Flushed {
    /// Takes a lack of memory as a reason to wait, not as an error.
    pub(crate) fn unless_short(result: Result) -> Result<Self> {
        match result {
            Err(ENOMEM) => Ok(Self::Starved),
            other => other.map(|()| Self::Done),
        }
    }
}

/// How many pages one operation can cover on this device.
pub(super) struct Reach {
    pub(super) transfer_pages: usize,
    pub(super) regions_bounce: bool,
    pub(super) splice_pages: usize,
}

/// The send side of a queue pair.
///
/// # Invariants
///
/// An entry that the device may know of stays in `posted` until its completion, or that of the
/// next signalled entry, or until the queue pair is destroyed. Entries outside `waiting`, `posted`
/// and `completed` are not prepared.
pub(crate) struct SendQueue<T, Tail: ?Sized = [()]> {
    /// First, so that the mappings go before the buffers in the entries.
    target: Target,
    waiting: Fifo<Entry<T>>,
    posted: Fifo<Entry<T>>,
    completed: Fifo<Entry<T>>,
    /// The last of these is kept for a probe.
    spare: Fifo<Entry<T>>,
    cqe: bindings::ib_cqe,
    depth: usize,
    free: usize,
    unsignalled: usize,
    signals: usize,
    completions: u64,
    /// How many Reads and Writes have been posted, and whether the next lacks memory.
    transfers: u64,
    is_starved: bool,
    write_bytes: usize,
    spliced: usize,
    reach: Reach,
    broken: bool,
    /// A queue is lent out unsized, so that it cannot be swapped with another queue pair's.
    _tail: Tail,
}

/// A [`SendQueue`] as its queue pair holds it.
pub(super) type OwnedSendQueue<T> = SendQueue<T, [(); 0]>;

impl<T> OwnedSendQueue<T> {
    pub(super) fn new(
        target: Target,
        cqe: bindings::ib_cqe,
        depth: usize,
        reach: Reach,
        Ticket(for_probe): Ticket<T>,
    ) -> Self {
        let mut spare = Fifo::default();
        spare.push_back(for_probe);
        Self {
            target,
            waiting: Fifo::default(),
            posted: Fifo::default(),
            completed: Fifo::default(),
            spare,
            cqe,
            depth,
            free: depth,
            unsignalled: 0,
            signals: 0,
            completions: 0,
            transfers: 0,
            is_starved: false,
            write_bytes: 0,
            spliced: 0,
            reach,
            broken: false,
            _tail: [],
        }
    }
}

impl<T> SendQueue<T> {
    /// The most pages that the lease of one Read or Write may touch.
    pub(crate) fn transfer_pages(&self) -> usize {
        self.reach.transfer_pages
    }

    /// Whether a Read or Write may go through a region, which bounce buffers may then be part of.
    pub(crate) fn regions_bounce(&self) -> bool {
        self.reach.regions_bounce
    }

    /// The most pages that a [`super::Splice`] may touch. It can be none.
    pub(crate) fn splice_pages(&self) -> usize {
        self.reach.splice_pages
    }

    /// Sees to it that a completion is due after the next flush. This needs no memory.
    #[cold]
    pub(crate) fn probe(&mut self) {
        if self.signals > 0 {
            return;
        }
        // With no entry to spare, a probe is under way already.
        if let Some(mut entry) = self.spare.pop_front() {
            (entry.op, entry.ends_chain, entry.signalled) = (Some(Op::Probe), true, false);
            // It goes first, since what waits may be short of the very things that it frees.
            self.waiting.push_front(entry);
        }
    }

    /// Gets back the buffers and entries of unsignalled work, for when no more can be had.
    fn reclaim(&mut self) {
        if self.unsignalled > 0 {
            self.probe();
        }
    }

    /// Sees to it that the Sends which hold spliced pages get a completion, which they do not ask
    /// for by themselves.
    pub(crate) fn release_splices(&mut self) {
        if self.spliced > 0 {
            self.probe();
        }
    }

    /// How many operations have completed, and wait for [`SendQueue::retire`].
    pub(crate) fn unretired(&self) -> usize {
        self.completed.len()
    }

    /// How many operations wait for room in the hardware's queue.
    pub(crate) fn backlog(&self) -> usize {
        self.waiting.len()
    }

    /// The bytes that unfinished Writes hold.
    pub(crate) fn write_bytes(&self) -> usize {
        self.write_bytes
    }

    /// While a completion is due, the number so far. If that stands still, so does the queue.
    pub(crate) fn progress(&self) -> Option<u64> {
        (self.signals > 0).then_some(self.completions)
    }

    /// While a Read or Write lacks memory or a mapping, the number of those posted so far.
    pub(crate) fn starvation(&self) -> Option<u64> {
        self.is_starved.then_some(self.transfers)
    }

    pub(crate) fn buffer(&mut self) -> Result<Buffer> {
        self.target.buffers.take().inspect_err(|_| self.reclaim())
    }

    pub(crate) fn ticket(&mut self) -> Result<Ticket<T>> {
        if self.spare.len() > 1 {
            if let Some(entry) = self.spare.pop_front() {
                return Ok(Ticket(entry));
            }
        }
        Ticket::new().inspect_err(|_| self.reclaim())
    }

    /// Sees to it that the next `count` tickets need no memory. Those it got remain after a failure.
    pub(crate) fn reserve_tickets(&mut self, count: usize) -> Result {
        while self.spare.len() <= count {
            let ticket = Ticket::new().inspect_err(|_| self.reclaim())?;
            self.recycle(ticket);
        }
        Ok(())
    }

    /// Frees the buffers and tickets that are not in use, but for one buffer and so many tickets.
    pub(super) fn trim(&mut self, tickets: usize) {
        self.target.buffers.trim(1);
        self.spare.shrink_to(tickets + 1);
    }

    /// Keeps an unused ticket for later.
    pub(crate) fn recycle(&mut self, ticket: Ticket<T>) {
        self.spare.push_front(ticket.0);
    }

    /// Queues a chain for the next [`SendQueue::flush`].
    pub(crate) fn submit(&mut self, Chain(mut chain): Chain<T>) {
        for entry in chain.iter_mut() {
            (entry.ends_chain, entry.signalled) = (false, false);
            match &entry.op {
                Some(Op::Write(lease, _)) => self.write_bytes += lease.len(),
                Some(Op::SendSpliced(..)) => self.spliced += 1,
                _ => {}
            }
        }
        if let Some(last) = chain.back_mut() {
            last.ends_chain = true;
        }
        self.waiting.append(chain);
    }

    /// Queues a chain of one operation.
    pub(crate) fn submit_one(&mut self, op: Op) -> Result {
        let mut chain = Chain::default();
        chain.push(self.ticket()?, op);
        self.submit(chain);
        Ok(())
    }

    /// Posts as much as fits, with one doorbell. After an error the queue is of no more use.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result<Flushed> {
        match self.waiting.is_empty() {
            true => Ok(Flushed::Done),
            false => self.post(),
        }
    }

    #[inline(never)]
    fn post(&mut self) -> Result<Flushed> {
        let (mut first, mut last) = (ptr::null_mut(), ptr::null_mut::<bindings::ib_send_wr>());
        let (mut outcome, mut awaited, mut reading) = (Ok(Flushed::Done), false, false);
        while let Some(mut node) = self.waiting.pop_front() {
            let Entry {
                work,
                op: Some(op),
                ends_chain,
                tag,
                ..
            } = &mut *node
            else {
                continue;
            };
            // SAFETY: The entry is on the heap, and stays with this queue until it is finished.
            let fits = match unsafe { work.prepare(op, &self.target) } {
                Ok(()) if work.cost > self.depth / 2 => Err(Err(EMSGSIZE)),
                Ok(()) if work.cost > self.free => Err(Ok(Flushed::Done)),
                Ok(()) => Ok(()),
                // Posted work holds the regions that this waits for.
                Err(EAGAIN) if !self.posted.is_empty() => Err(Ok(Flushed::Done)),
                Err(error) => Err(Flushed::unless_short(Err(error))),
            };
            if let Err(stop) = fits {
                outcome = stop;
                self.waiting.push_front(node);
                break;
            }
            // siw completes other work ahead of earlier Reads, so only a Read vouches for a Read.
            let is_read = matches!(op, Op::Read(..));
            if mem::replace(&mut reading, is_read) && !is_read {
                self.signal(last);
            }
            // SAFETY: The work is prepared, and is posted below.
            let (head, tail) = unsafe { work.link(op, &self.target, self.cqe) };
            if last.is_null() {
                first = head;
            } else {
                // SAFETY: `last` belongs to an entry in `posted` that the device has not seen.
                unsafe { (*last).next = head };
            }
            last = tail;
            self.free -= work.cost;
            self.unsignalled += work.cost;
            self.transfers += u64::from(work.is_mapped());
            awaited |= op.is_awaited() || tag.is_some();
            let due = awaited && *ends_chain;
            self.posted.push_back(node);
            if due || self.unsignalled >= BATCH.min(self.depth / 4) {
                self.signal(last);
                awaited &= !due;
            }
        }
        if !first.is_null() {
            if !self.waiting.is_empty() {
                self.signal(last);
            }
            // SAFETY: The queue pair is valid, and `posted` keeps what the requests point to. If
            // only some of them are taken, all stay there until the queue pair is destroyed.
            let posted = to_result(unsafe { bindings::rpcrdma_post_send(self.target.qp, first) });
            self.broken |= posted.is_err();
            outcome = posted.and(outcome);
        }
        self.is_starved = outcome == Ok(Flushed::Starved);
        outcome
    }

    /// Asks for a completion for the newest entry, whose last request, `wr`, is not yet posted.
    fn signal(&mut self, wr: *mut bindings::ib_send_wr) {
        if let Some(entry) = self.posted.back_mut().filter(|entry| !entry.signalled) {
            // SAFETY: The request belongs to that entry.
            unsafe { (*wr).send_flags |= bindings::IB_SEND_SIGNALED as c_int };
            entry.signalled = true;
            self.signals += 1;
            self.unsignalled = 0;
        }
    }

    /// Takes in a successful completion, which covers the unsignalled entries just before its own.
    pub(super) fn complete(&mut self, cqe: *mut bindings::ib_cqe) {
        // After a failed post, the ledger has entries that the device never saw.
        if self.broken {
            return;
        }
        let (mut overtaken, mut group) = (Fifo::default(), Fifo::default());
        while let Some(entry) = self.posted.pop_front() {
            let (signalled, found) = (entry.signalled, entry.work.cqe() == cqe);
            group.push_back(entry);
            if signalled && found {
                self.completed.append(mem::take(&mut group));
                self.signals -= 1;
                self.completions += 1;
                break;
            } else if signalled {
                overtaken.append(mem::take(&mut group));
            }
        }
        overtaken.append(group);
        self.posted.prepend(overtaken);
    }

    /// Releases completed operations up to the next one that has a tag, and returns that.
    pub(crate) fn retire(&mut self) -> Option<Retired<T>> {
        loop {
            let mut entry = self.completed.pop_front()?;
            let Entry { work, op, tag, .. } = &mut *entry;
            self.free += work.cost;
            // SAFETY: The work has completed.
            unsafe { work.finish(op.as_ref()?, &self.target) };
            let mut region = None;
            // An operation is large, so the others are dropped where they are.
            match op {
                Some(Op::Invalidate(_)) => {
                    if let Some(Op::Invalidate(registered)) = op.take() {
                        // SAFETY: The invalidation has succeeded.
                        region = Some(unsafe { registered.release() });
                    }
                }
                Some(Op::Write(lease, _)) => self.write_bytes -= lease.len(),
                Some(Op::SendSpliced(..)) => self.spliced -= 1,
                _ => {}
            }
            *op = None;
            let tag = tag.take();
            self.spare.push_front(entry);
            if let Some(tag) = tag {
                return Some(Retired { tag, region });
            }
        }
    }

    /// Whether posted work would have to be unmapped before the queue pair can be destroyed.
    pub(super) fn needs_drain(&mut self) -> bool {
        !self.broken && self.posted.iter_mut().any(|entry| entry.work.is_mapped())
    }

    /// Gives back what `rdma_rw` took from the queue pair. The leases stay until `self` is dropped.
    ///
    /// # Safety
    ///
    /// Either `qp` is the queue pair and has been stopped, or that has been destroyed and `qp` is
    /// its stand-in. `self` is only dropped after this.
    pub(super) unsafe fn unmap(&mut self, qp: *mut bindings::ib_qp) {
        self.target.qp = qp;
        for list in [&mut self.waiting, &mut self.posted, &mut self.completed] {
            for entry in list.iter_mut() {
                if let Some(op) = &entry.op {
                    // SAFETY: As the caller promises.
                    unsafe { entry.work.finish(op, &self.target) };
                }
            }
        }
    }
}
