// SPDX-License-Identifier: GPL-2.0

//! Pages of the connection's own, which the server reads or writes in place of an RPC's memory.
//!
//! That costs a copy, and is done for three kinds of call:
//!
//! - One that a signal can end. Its memory then goes back to its owner at once, while the server's
//!   late Read or Write still finds a valid key, and so does not break the connection.
//! - One whose reply may be longer than its buffer, and must then be cut short as on a socket.
//! - One whose memory the device cannot register as it lies.

use crate::{
    os::{
        fifo::Node,
        page_refs::ToDevice,
        pages::Pages,
        spare_pages::SparePages, //
    },
    sunrpc::XdrBuf, //
};

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// What a call has of them.
#[derive(Default)]
pub(super) struct Staging {
    /// A copy of the whole call.
    pub(super) call: Option<Node<Pages>>,
    /// Room for the whole reply.
    pub(super) reply: Option<Node<Pages>>,
}

fn take(spare: &mut SparePages, len: usize) -> Result<Node<Pages>> {
    let mut pages = spare.take()?;
    pages.grow(len, spare.node())?;
    Ok(pages)
}

impl Staging {
    /// Copies the call, if one is given, and makes room for a reply of that length, if one is.
    pub(super) fn new(
        spare: &mut SparePages,
        call: Option<&XdrBuf<'_, ToDevice>>,
        reply: Option<usize>,
    ) -> Result<Self> {
        let mut staging = Self::default();
        if let Some(call) = call {
            let len = call.layout().len();
            let pages = staging.call.insert(take(spare, len)?);
            call.copy_to_pages(pages)?;
            pages.clear(len..len.next_multiple_of(PAGE_SIZE))?;
        }
        staging.reply = reply.map(|len| take(spare, len)).transpose()?;
        Ok(staging)
    }

    /// Gives back pages that the server can no longer reach.
    pub(super) fn release(self, spare: &mut SparePages) {
        [self.call, self.reply]
            .into_iter()
            .flatten()
            .for_each(|pages| spare.give(pages));
    }
}
