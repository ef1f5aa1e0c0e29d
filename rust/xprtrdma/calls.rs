// SPDX-License-Identifier: GPL-2.0

//! The calls that hold a credit on one connection.

use crate::{
    frwr::Exposure,
    ib::Buffer,
    os::memory::GFP_TRY,
    proto::{
        call::Placed,
        chunk::Flaw, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    }, //
};

/// A reply that has been checked against its call.
pub(super) struct Reply {
    pub(super) message: Buffer,
    /// Where the inline part begins.
    pub(super) start: usize,
    pub(super) placed: Result<Placed, Flaw>,
}

/// A call stays until it has both its reply and its fence, even if its RPC has ended.
#[derive(Default)]
pub(super) struct Call {
    pub(super) exposure: Exposure<u32>,
    pub(super) reply: Option<Reply>,
    is_abandoned: bool,
}

impl Call {
    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }
}

/// Room in [`Calls`] for one more.
pub(super) type Room = RBTreeNodeReservation<u32, Call>;

/// The calls by XID.
pub(super) struct Calls {
    tree: RBTree<u32, Call>,
    spare: KVVec<Room>,
    len: usize,
    abandoned: usize,
}

impl Calls {
    pub(super) fn new() -> Self {
        Self {
            tree: RBTree::new(),
            spare: KVVec::new(),
            len: 0,
            abandoned: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many of the calls no RPC waits for.
    pub(super) fn abandoned(&self) -> usize {
        self.abandoned
    }

    pub(super) fn room(&mut self) -> Result<Room> {
        self.spare.pop().map_or_else(|| Room::new(GFP_TRY), Ok)
    }

    /// Adds a call whose XID is not in use.
    pub(super) fn insert(&mut self, room: Room, xid: u32, exposure: Exposure<u32>) {
        let call = Call {
            exposure,
            ..Call::default()
        };
        self.tree.insert(room.into_node(xid, call));
        self.len += 1;
    }

    pub(super) fn get(&mut self, xid: u32) -> Option<&mut Call> {
        self.tree.get_mut(&xid)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Call> {
        self.tree.values()
    }

    /// Marks a call as one that no RPC waits for.
    pub(super) fn abandon(&mut self, xid: u32) -> Option<&mut Call> {
        let call = self.tree.get_mut(&xid)?;
        self.abandoned += usize::from(!mem::replace(&mut call.is_abandoned, true));
        Some(call)
    }

    /// Removes a call if it has both its reply and its fence.
    pub(super) fn take_settled(&mut self, xid: u32) -> Option<Call> {
        let mut entry = self.tree.find_mut(&xid)?;
        if entry.get().reply.is_none() || !entry.get().exposure.is_fenced() {
            return None;
        }
        let call = mem::take(entry.get_mut());
        // Without memory to keep the room, it is freed.
        let _ = self
            .spare
            .push(entry.remove_node().into_reservation(), GFP_TRY);
        self.len -= 1;
        self.abandoned -= usize::from(call.is_abandoned);
        Some(call)
    }
}
