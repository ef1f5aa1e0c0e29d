// SPDX-License-Identifier: GPL-2.0

//! Timing what calls wait for before the adapter has them.
//!
//! They wait in three places: in sunrpc's backlog for a slot, of which there is one for each credit
//! that we ask for; in sunrpc's transmit queue, while we turn its head away; and behind a full send
//! queue.

use super::connection::Open;
use crate::proto::{
    timing::Wait,
    Micros, //
};

impl Open<'_> {
    /// Counts the time that a call has been held up in the transmit queue, now that it is sent.
    pub(super) fn time_holdup(&self, (queued, sent): (Micros, Micros)) {
        if let Some(waited) = self.state.holdup.of_call(queued, sent) {
            self.connection.client.statistics.traffic.waited(waited);
        }
    }

    /// Looks at the other two queues. An RPC that joins the backlog counts from the next step.
    #[inline]
    pub(super) fn time_queues(&mut self) {
        let client = &self.connection.client;
        let (backlog, chains) = (client.xprt.backlog(), self.qp.send().waiting_chains());
        if backlog + chains == 0
            && self.state.without_slot.is_empty()
            && self.state.unposted.is_empty()
        {
            return;
        }
        let (traffic, now) = (&client.statistics.traffic, self.now());
        traffic.waited(self.state.without_slot.update(backlog, Wait::Credit, now));
        traffic.waited(self.state.unposted.update(chains, Wait::SendQueue, now));
    }
}
