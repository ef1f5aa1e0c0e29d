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
        fifo::{
            Fifo,
            Node, //
        },
        pages::Pages, //
    },
    sunrpc::XdrBuf, //
};
use core::mem;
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

/// The pages that no call has. They never hold anything that this server has not seen.
#[derive(Default)]
pub(super) struct Pool {
    spare: Fifo<Pages>,
    was_used: bool,
}

impl Pool {
    fn take(&mut self, len: usize) -> Result<Node<Pages>> {
        self.was_used = true;
        let spare = self.spare.pop_front();
        let mut pages = spare.map_or_else(|| Node::new(Pages::default()), Ok)?;
        pages.grow(len)?;
        Ok(pages)
    }

    /// Copies the call, if one is given, and makes room for a reply of that length, if one is.
    pub(super) fn stage(
        &mut self,
        call: Option<&XdrBuf<'_>>,
        reply: Option<usize>,
    ) -> Result<Staging> {
        let mut staging = Staging::default();
        if let Some(call) = call {
            let len = call.shape().len();
            let pages = staging.call.insert(self.take(len)?);
            call.copy_to_pages(pages)?;
            pages.clear(len..len.next_multiple_of(PAGE_SIZE))?;
        }
        staging.reply = reply.map(|len| self.take(len)).transpose()?;
        Ok(staging)
    }

    /// Takes back pages that the server can no longer reach.
    pub(super) fn give_back(&mut self, Staging { call, reply }: Staging) {
        for pages in [call, reply].into_iter().flatten() {
            self.spare.push_front(pages);
        }
    }

    /// Frees the spare pages after a burst, or if none was needed since the last time.
    pub(super) fn trim(&mut self, is_burst_over: bool) {
        if !mem::take(&mut self.was_used) || is_burst_over {
            self.spare = Fifo::default();
        }
    }
}
