// SPDX-License-Identifier: GPL-2.0

//! A queue of owned values that never allocates when one is added.
//!
//! It stands in for `list_head`. `kernel::list` links shared values, and these have one owner, so
//! they can be changed in place.
//!
//! # Examples
//!
//! ```ignore
//! let node = Node::new(1)?; // Only this can fail.
//! let mut queue = Fifo::default();
//! queue.push_back(node);
//! assert_eq!(queue.pop_front().as_deref(), Some(&1));
//! ```

use super::compat::GFP_TRY;
use core::{
    mem,
    ops::{
        Deref,
        DerefMut, //
    },
    ptr::NonNull, //
};
use kernel::prelude::*;

struct Link<T> {
    next: Option<NonNull<Link<T>>>,
    value: T,
}

/// A value on the heap, at a fixed address, that can join a [`Fifo`].
pub(crate) struct Node<T>(KBox<Link<T>>);

// SAFETY: A `Node` owns its `T`, and never follows `next`.
unsafe impl<T: Send> Send for Node<T> {}

impl<T> Node<T> {
    pub(crate) fn new(value: T) -> Result<Self> {
        let link = Link { next: None, value };
        Ok(Self(KBox::new(link, GFP_TRY)?))
    }

    /// Gives up ownership for a pointer that C can hold.
    pub(crate) fn into_raw(self) -> *mut c_void {
        KBox::into_raw(self.0).cast()
    }

    /// Takes ownership back.
    ///
    /// # Safety
    ///
    /// `raw` comes from [`Node::into_raw`] with the same `T`, and nothing else owns it.
    pub(crate) unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: `raw` is a box of a `Link<T>` that `into_raw` gave up, and has no other owner.
        Self(unsafe { KBox::from_raw(raw.cast()) })
    }

    /// The value behind a pointer from [`Node::into_raw`].
    ///
    /// # Safety
    ///
    /// `raw` comes from [`Node::into_raw`] with the same `T`, and has not been freed.
    pub(crate) unsafe fn raw_value(raw: *mut c_void) -> *mut T {
        // SAFETY: `raw` points to a `Link<T>` that has not been freed.
        unsafe { &raw mut (*raw.cast::<Link<T>>()).value }
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for Node<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

/// A singly linked queue of [`Node`]s.
///
/// # Invariants
///
/// The queue owns the `len` links that `head` leads to, and `tail` is the last of them.
pub(crate) struct Fifo<T> {
    head: Option<NonNull<Link<T>>>,
    tail: Option<NonNull<Link<T>>>,
    len: usize,
}

// SAFETY: The queue owns its values.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        // INVARIANT: There are no links.
        Self {
            head: None,
            tail: None,
            len: 0,
        }
    }
}

impl<T> Fifo<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn push_back(&mut self, mut node: Node<T>) {
        node.0.next = None;
        let link = NonNull::new(KBox::into_raw(node.0));
        // INVARIANT: The new link follows the old tail, becomes the tail, and is counted.
        match mem::replace(&mut self.tail, link) {
            // SAFETY: We own the link that was the last.
            Some(last) => unsafe { (*last.as_ptr()).next = link },
            None => self.head = link,
        }
        self.len += 1;
    }

    pub(crate) fn push_front(&mut self, mut node: Node<T>) {
        // INVARIANT: The new link leads to the old head, is the tail of an empty queue, and is
        // counted.
        node.0.next = self.head;
        self.head = NonNull::new(KBox::into_raw(node.0));
        self.tail = self.tail.or(self.head);
        self.len += 1;
    }

    /// Adds all of `other` at the back.
    pub(crate) fn append(&mut self, mut other: Self) {
        let Some(first) = other.head.take() else {
            return;
        };
        // INVARIANT: The links of `other`, their tail and their count all move to `self`.
        match self.tail {
            // SAFETY: We own the last link.
            Some(last) => unsafe { (*last.as_ptr()).next = Some(first) },
            None => self.head = Some(first),
        }
        self.tail = other.tail.take();
        self.len += mem::take(&mut other.len);
    }

    /// Adds all of `other` at the front.
    pub(crate) fn prepend(&mut self, other: Self) {
        let rest = mem::replace(self, other);
        self.append(rest);
    }

    pub(crate) fn pop_front(&mut self) -> Option<Node<T>> {
        // SAFETY: By the type invariant we own the first link, and this takes it off the queue.
        let link = unsafe { KBox::from_raw(self.head?.as_ptr()) };
        // INVARIANT: The link is no longer reached or counted, nor is it the tail.
        self.head = link.next;
        if self.head.is_none() {
            self.tail = None;
        }
        self.len -= 1;
        Some(Node(link))
    }

    /// Drops values from the front until at most `len` are left.
    pub(crate) fn shrink_to(&mut self, len: usize) {
        while self.len > len {
            self.pop_front();
        }
    }

    /// Drops the values that are not wanted, and keeps the order of the rest.
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&T) -> bool) {
        let mut all = mem::take(self);
        while let Some(node) = all.pop_front() {
            if is_wanted(&node) {
                self.push_back(node);
            }
        }
    }

    /// Takes out the first value that is wanted. Those before it move to the back.
    pub(crate) fn rotate_out(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<Node<T>> {
        for _ in 0..self.len {
            let node = self.pop_front()?;
            if is_wanted(&node) {
                return Some(node);
            }
            self.push_back(node);
        }
        None
    }

    pub(crate) fn front_mut(&mut self) -> Option<&mut T> {
        self.iter_mut().next()
    }

    pub(crate) fn back_mut(&mut self) -> Option<&mut T> {
        // SAFETY: We own the last link, and the result borrows the queue.
        Some(unsafe { &mut (*self.tail?.as_ptr()).value })
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let mut next = self.head;
        core::iter::from_fn(move || {
            // SAFETY: We own each link and visit it once, and the iterator borrows the queue.
            let link = unsafe { &mut *next?.as_ptr() };
            next = link.next;
            Some(&mut link.value)
        })
    }
}

impl<T> Drop for Fifo<T> {
    #[inline]
    fn drop(&mut self) {
        /// Most queues that are dropped are empty.
        #[cold]
        fn clear<T>(queue: &mut Fifo<T>) {
            while queue.pop_front().is_some() {}
        }
        if self.head.is_some() {
            clear(self);
        }
    }
}

#[kunit_tests(rpcrdma_fifo)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_through_every_way_in() -> Result {
        let mut queue = Fifo::default();
        let mut other = Fifo::default();
        queue.push_back(Node::new(3)?);
        queue.push_front(Node::new(2)?);
        other.push_back(Node::new(1)?);
        queue.prepend(other);
        queue.append(Fifo::default());
        queue.push_back(Node::new(4)?);
        assert_eq!(queue.len(), 4);
        assert!(queue.iter_mut().map(|value| *value).eq(1..=4));
        assert_eq!(queue.back_mut().copied(), Some(4));
        Ok(())
    }

    #[test]
    fn gives_up_one_from_the_middle() -> Result {
        let mut queue = Fifo::default();
        for value in 1..=3 {
            queue.push_back(Node::new(value)?);
        }
        assert!(queue.rotate_out(|value| *value == 4).is_none());
        assert_eq!(queue.rotate_out(|value| *value == 2).as_deref(), Some(&2));
        assert!(queue.iter_mut().map(|value| *value).eq([3, 1]));
        Ok(())
    }

    #[test]
    fn is_usable_after_running_empty() -> Result {
        let mut queue = Fifo::default();
        queue.push_back(Node::new(1)?);
        assert_eq!(queue.pop_front().map(|node| *node), Some(1));
        assert!(queue.back_mut().is_none());
        queue.push_back(Node::new(2)?);
        assert_eq!(queue.pop_front().map(|node| *node), Some(2));
        assert!(queue.is_empty());
        Ok(())
    }
}
