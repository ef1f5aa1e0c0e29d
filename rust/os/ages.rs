// SPDX-License-Identifier: GPL-2.0

//! When each of some things began, so that anyone can find the oldest without a lock.
//!
//! # Examples
//!
//! ```ignore
//! let ages = Ages::new(128)?;
//! let ticket = ages.begin(os::micros());
//! let began = ages.oldest(); // On any thread.
//! ages.end(ticket);
//! ```

use super::compat::GFP_TRY;
use crate::proto::Micros;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

const FREE: Micros = Micros::MAX;

/// Set in the time of a thing that is marked. The clock never gets this far.
const MARK: Micros = 1 << 62;

/// A thing's place in an [`Ages`]. The default one has none.
#[derive(Default)]
#[must_use = "the thing grows older until `Ages::end` gets this"]
pub(crate) struct Ticket(Option<u32>);

/// Names a thing while somebody else has its [`Ticket`].
#[derive(Clone, Copy)]
pub(crate) struct Stub(Option<u32>);

impl Ticket {
    pub(crate) fn stub(&self) -> Stub {
        Stub(self.0)
    }
}

pub(crate) struct Ages {
    places: KVVec<Atomic<Micros>>,
    /// The place after the latest that was taken. Things end more or less in order, so it is free.
    hint: Atomic<u32>,
}

impl Ages {
    /// Makes room for `most` things at once, and half as many again to keep searches short.
    pub(crate) fn new(most: usize) -> Result<Self> {
        let count = most + most / 2;
        let mut places = KVVec::with_capacity(count, GFP_TRY)?;
        for _ in 0..count {
            places.push_within_capacity(Atomic::new(FREE))?;
        }
        Ok(Self {
            places,
            hint: Atomic::new(0),
        })
    }

    /// A thing for which there is no room is left out. It is not the oldest while the others last.
    #[inline]
    pub(crate) fn begin(&self, now: Micros) -> Ticket {
        let hint = self.hint.load(Relaxed);
        let index = match self.take(hint, now) {
            true => Some(hint),
            false => self.search(hint, now),
        };
        self.hint.store(index.map_or(0, |index| index + 1), Relaxed);
        Ticket(index)
    }

    #[inline]
    fn take(&self, index: u32, now: Micros) -> bool {
        let place = self.places.get(index as usize);
        place.is_some_and(|place| place.cmpxchg(FREE, now, Relaxed).is_ok())
    }

    #[cold]
    fn search(&self, hint: u32, now: Micros) -> Option<u32> {
        Iterator::chain(hint..self.places.len() as u32, 0..hint)
            .find(|index| self.take(*index, now))
    }

    #[inline]
    fn set(&self, index: Option<u32>, value: Micros) {
        if let Some(place) = index.and_then(|index| self.places.get(index as usize)) {
            place.store(value, Relaxed);
        }
    }

    /// Marks a thing that began at that time, and has not ended.
    #[inline]
    pub(crate) fn mark(&self, Stub(index): Stub, began: Micros) {
        self.set(index, began | MARK);
    }

    #[inline]
    pub(crate) fn end(&self, Ticket(index): Ticket) {
        self.set(index, FREE);
    }

    fn oldest_with(&self, mark: Micros) -> Option<Micros> {
        let times = self.places.iter().map(|place| place.load(Relaxed));
        let times = times.filter(|time| *time != FREE && time & mark == mark);
        times.map(|time| time & !MARK).min()
    }

    /// When the oldest began.
    pub(crate) fn oldest(&self) -> Option<Micros> {
        self.oldest_with(0)
    }

    pub(crate) fn oldest_marked(&self) -> Option<Micros> {
        self.oldest_with(MARK)
    }
}

#[kunit_tests(rpcrdma_ages)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_oldest_whatever_the_order_of_ending() -> Result {
        let ages = Ages::new(2)?;
        assert_eq!(ages.oldest(), None);
        let [first, second, third, left_out] = [10, 20, 30, 5].map(|now| ages.begin(now));
        ages.end(left_out);
        ages.end(second);
        assert_eq!(ages.oldest(), Some(10));
        let fourth = ages.begin(40);
        ages.mark(third.stub(), 30);
        assert_eq!((ages.oldest(), ages.oldest_marked()), (Some(10), Some(30)));
        ages.end(first);
        assert_eq!(ages.oldest(), Some(30));
        ages.end(third);
        assert_eq!(ages.oldest(), Some(40));
        ages.end(fourth);
        assert_eq!(ages.oldest(), None);
        Ok(())
    }
}
