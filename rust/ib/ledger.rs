// SPDX-License-Identifier: GPL-2.0

//! The bookkeeping of a hardware send queue: what fits, what is signalled, and what a completion
//! proves. It touches no device.
//!
//! # Examples
//!
//! ```ignore
//! ledger.add(entry);
//! let batch = ledger.close_batch(false, |entry| link(entry));
//! post(&batch);
//! ledger.record(batch);
//!
//! ledger.complete(id);
//! while let Some(entry) = ledger.pop_completed() {}
//! ```

use crate::os::fifo::{
    Fifo,
    Node, //
};
use core::{
    mem,
    ptr, //
};
use kernel::prelude::*;

/// About this many work requests at most go unsignalled in a row.
const MAX_UNSIGNALLED: usize = 32;

/// One operation, which may take several work requests. It lives in a [`Node`].
#[derive(Default)]
pub(super) struct Entry<W> {
    pub(super) work: W,
    /// The slots of the hardware's queue that it takes.
    pub(super) cost: usize,
    pub(super) is_read: bool,
    /// Whether someone waits for it, so that its chain must end in a completion.
    pub(super) is_awaited: bool,
    pub(super) ends_chain: bool,
    is_signalled: bool,
}

impl<W> Entry<W> {
    /// Its `wr_id`, which is never zero.
    pub(super) fn id(&self) -> u64 {
        ptr::from_ref(self).addr() as u64
    }

    pub(super) fn is_signalled(&self) -> bool {
        self.is_signalled
    }
}

/// # Invariants
///
/// An entry stays in `posted` until its completion, or that of the next signalled entry.
/// `signalled` counts the entries of `batch` and `posted` that ask for a completion.
pub(super) struct Ledger<W> {
    /// What is about to be posted, newest first.
    batch: Fifo<Entry<W>>,
    posted: Fifo<Entry<W>>,
    completed: Fifo<Entry<W>>,
    /// The device is done with these, but what they were to do may not have been done.
    failed: Fifo<Entry<W>>,
    depth: usize,
    free: usize,
    /// The work requests since the last that is signalled.
    unsignalled: usize,
    signalled: usize,
    completions: u64,
    /// Whether the batch ends in part of a chain that someone waits for.
    is_chain_awaited: bool,
}

impl<W> Ledger<W> {
    pub(super) fn new(depth: usize) -> Self {
        // INVARIANT: There are no entries.
        Self {
            batch: Fifo::default(),
            posted: Fifo::default(),
            completed: Fifo::default(),
            failed: Fifo::default(),
            depth,
            free: depth,
            unsignalled: 0,
            signalled: 0,
            completions: 0,
            is_chain_awaited: false,
        }
    }

    /// Whether an entry of this cost can be added now.
    ///
    /// Unsignalled entries keep up to a quarter of the queue for as long as nothing follows them.
    /// So one that takes more than half might wait for ever, and is refused.
    pub(super) fn has_room(&self, cost: usize) -> Result<bool> {
        match cost > self.depth / 2 {
            true => Err(EMSGSIZE),
            false => Ok(cost <= self.free),
        }
    }

    /// Whether the hardware's queue holds anything, or is about to.
    pub(super) fn is_in_use(&self) -> bool {
        !self.posted.is_empty() || !self.batch.is_empty()
    }

    /// Whether some entries have been added, and have yet to be posted.
    pub(super) fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    pub(super) fn has_unsignalled(&self) -> bool {
        self.unsignalled > 0
    }

    /// While a completion is due, the number so far. If that stands still, so does the queue.
    pub(super) fn progress(&self) -> Option<u64> {
        (self.signalled > 0).then_some(self.completions)
    }

    /// Adds an entry that there is room for to the batch.
    pub(super) fn add(&mut self, mut entry: Node<Entry<W>>) {
        // siw completes other work ahead of earlier Reads, so only a Read vouches for a Read.
        if !entry.is_read && self.batch.front_mut().is_some_and(|last| last.is_read) {
            self.signal_newest();
        }
        self.free -= entry.cost;
        self.unsignalled += entry.cost;
        self.is_chain_awaited |= entry.is_awaited;
        let is_due = entry.ends_chain && mem::take(&mut self.is_chain_awaited);
        // INVARIANT: The entry is not signalled, and so is not counted.
        entry.is_signalled = false;
        self.batch.push_front(entry);
        if is_due || self.unsignalled >= MAX_UNSIGNALLED.min(self.depth / 4) {
            self.signal_newest();
        }
    }

    fn signal_newest(&mut self) {
        if let Some(entry) = self.batch.front_mut().filter(|entry| !entry.is_signalled) {
            // INVARIANT: The entry is counted as it becomes signalled.
            entry.is_signalled = true;
            self.signalled += 1;
            self.unsignalled = 0;
        }
    }

    /// Calls `link` with each entry of the batch, newest first, and returns them oldest first. The
    /// caller posts them, and then gives them to [`Ledger::record`].
    ///
    /// If `has_backlog`, a completion is asked for, since only one can make room for the rest.
    pub(super) fn close_batch(
        &mut self,
        has_backlog: bool,
        mut link: impl FnMut(&mut Entry<W>),
    ) -> Fifo<Entry<W>> {
        if has_backlog {
            self.signal_newest();
        }
        self.is_chain_awaited = false;
        let mut ordered = Fifo::default();
        while let Some(mut entry) = self.batch.pop_front() {
            link(&mut entry);
            ordered.push_front(entry);
        }
        ordered
    }

    pub(super) fn record(&mut self, batch: Fifo<Entry<W>>) {
        self.posted.append(batch);
    }

    /// Takes out the signalled entry `id`, with the unsignalled ones just before it. An earlier
    /// signalled entry, and those that it vouches for, have been overtaken and stay.
    fn take_group(&mut self, id: u64) -> Fifo<Entry<W>> {
        let mut overtaken = Fifo::default();
        let mut group = Fifo::default();
        while let Some(entry) = self.posted.pop_front() {
            let is_signalled = entry.is_signalled;
            let is_found = entry.id() == id;
            group.push_back(entry);
            if is_signalled && is_found {
                // INVARIANT: The group has had its completion, and has one signalled entry.
                self.signalled -= 1;
                self.completions += 1;
                self.posted.prepend(overtaken);
                return group;
            } else if is_signalled {
                overtaken.append(mem::take(&mut group));
            }
        }
        overtaken.append(group);
        self.posted = overtaken;
        Fifo::default()
    }

    /// Takes in a successful completion.
    pub(super) fn complete(&mut self, id: u64) {
        let group = self.take_group(id);
        self.completed.append(group);
    }

    /// Takes in a failed completion. Its entries keep their slots and their memory.
    pub(super) fn fail(&mut self, id: u64) {
        let group = self.take_group(id);
        self.failed.append(group);
    }

    pub(super) fn completed(&self) -> usize {
        self.completed.len()
    }

    /// The oldest entry that has succeeded. Its slots are free from now on.
    pub(super) fn pop_completed(&mut self) -> Option<Node<Entry<W>>> {
        self.completed
            .pop_front()
            .inspect(|entry| self.free += entry.cost)
    }

    /// The entries that the device may still be working on, oldest first.
    pub(super) fn posted(&mut self) -> impl Iterator<Item = &mut Entry<W>> {
        self.posted.iter_mut()
    }

    pub(super) fn all(&mut self) -> impl Iterator<Item = &mut Entry<W>> {
        [
            &mut self.batch,
            &mut self.posted,
            &mut self.completed,
            &mut self.failed,
        ]
        .into_iter()
        .flat_map(Fifo::iter_mut)
    }
}

#[kunit_tests(rpcrdma_ledger)]
mod tests {
    use super::*;

    /// Posts one entry for each letter, and returns the ids of those that are signalled, by letter.
    ///
    /// `s` is a Send, `w` a Write and `r` a Read. A capital ends its chain.
    fn post(
        ledger: &mut Ledger<u8>,
        letters: &[u8],
        has_backlog: bool,
    ) -> Result<KVec<(usize, u64)>> {
        for &work in letters {
            ledger.add(Node::new(Entry {
                work,
                cost: 1,
                is_read: work.eq_ignore_ascii_case(&b'r'),
                is_awaited: !work.eq_ignore_ascii_case(&b's'),
                ends_chain: work.is_ascii_uppercase(),
                is_signalled: false,
            })?);
        }
        let (mut batch, mut signalled) = (ledger.close_batch(has_backlog, |_| {}), KVec::new());
        assert!(batch
            .iter_mut()
            .map(|entry| entry.work)
            .eq(letters.iter().copied()));
        for (index, entry) in batch
            .iter_mut()
            .enumerate()
            .filter(|(_, entry)| entry.is_signalled)
        {
            signalled.push((index, entry.id()), GFP_KERNEL)?;
        }
        ledger.record(batch);
        Ok(signalled)
    }

    fn signals(letters: &[u8], has_backlog: bool, expected: &[usize]) -> Result<bool> {
        let signalled = post(&mut Ledger::new(254), letters, has_backlog)?;
        Ok(signalled.iter().map(|(index, _)| index).eq(expected))
    }

    fn completes(ledger: &mut Ledger<u8>, letters: &[u8]) -> bool {
        core::iter::from_fn(|| ledger.pop_completed())
            .map(|entry| entry.work)
            .eq(letters.iter().copied())
    }

    #[test]
    fn only_what_is_needed_is_signalled() -> Result {
        assert!(signals(b"SSS", false, &[])?);
        assert!(signals(b"SSS", true, &[2])?);
        assert!(signals(b"wwSS", false, &[2])?);
        assert!(signals(b"rrRrR", false, &[2, 4])?);
        assert!(signals(b"rrwS", false, &[1, 3])?);
        assert!(signals(&[b'S'; 70], false, &[31, 63])?);
        Ok(())
    }

    #[test]
    fn a_completion_vouches_only_for_its_own_group() -> Result {
        let mut ledger = Ledger::new(254);
        let ids = post(&mut ledger, b"rRSwSS", false)?;
        ledger.complete(0);
        assert!(completes(&mut ledger, b""));
        ledger.complete(ids[1].1);
        assert!(completes(&mut ledger, b"SwS"));
        assert_eq!(ledger.progress(), Some(1));
        ledger.complete(ids[0].1);
        assert!(completes(&mut ledger, b"rR"));
        assert_eq!((ledger.progress(), ledger.posted().count()), (None, 1));
        Ok(())
    }

    #[test]
    fn slots_come_back_only_with_success() -> Result {
        let mut ledger = Ledger::new(8);
        let ids = post(&mut ledger, &[b'S'; 8], false)?;
        assert_eq!(
            (ids.len(), ledger.has_room(1), ledger.has_room(5)),
            (4, Ok(false), Err(EMSGSIZE))
        );
        ledger.complete(ids[0].1);
        ledger.fail(ids[1].1);
        assert!(completes(&mut ledger, b"SS"));
        assert_eq!(
            (ledger.has_room(2), ledger.has_room(3)),
            (Ok(true), Ok(false))
        );
        assert_eq!((ledger.posted().count(), ledger.all().count()), (4, 6));
        Ok(())
    }
}
