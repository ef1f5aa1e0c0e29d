// SPDX-License-Identifier: GPL-2.0

//! Taking in completions: on a worker, or on a thread of the side's.

use super::{
    Endpoint,
    EndpointOps,
    OpenEndpoint,
    Reason, //
};
use crate::ib::{
    Completion,
    QpEvent,
    QueueHandler,
    WcError,
    WcStatus, //
};
use kernel::{
    sync::{
        Arc,
        ArcBorrow, //
    },
    workqueue::{
        impl_has_work,
        WorkItem, //
    }, //
};

/// The worker lets other connections have a turn after this many batches.
const BATCHES_PER_TURN: usize = 16;

impl<C: EndpointOps> OpenEndpoint<'_, C> {
    /// Acts on a batch of completions. If it returns true, another poll must follow, because no
    /// interrupt may come for the rest.
    pub(crate) fn poll(&mut self) -> Result<bool, Reason> {
        let has_more = self.qp.poll();
        let mut has_found_any = false;
        while let Some(completion) = self.qp.next_completion() {
            has_found_any = true;
            match completion {
                Completion::Received(received) => C::on_receive(self, received)?,
                Completion::Sent => {
                    self.connection
                        .trace_sends_completed(self.qp.send().completed());
                    while let Some(done) = self.qp.send().next_done() {
                        C::on_send_done(self, done);
                    }
                }
                Completion::Failed(error) => {
                    return Err(Reason::Completion(self.first_cause(error)))
                }
            }
        }
        C::on_polled(self.state);
        self.doorbell.batching.polled(has_found_any);
        (self.is_polling, self.doorbell.expects_poller) = (true, false);
        Ok(has_more || self.qp.arm(C::in_flight(self.state)))
    }

    /// Has the worker poll, once the lock is released.
    pub(crate) fn send_for_poller(&mut self) {
        self.wants_poller = true;
    }

    /// Looks past flushed work for the failure that caused it, which the other queue may have had.
    fn first_cause(&mut self, mut error: WcError) -> WcError {
        let mut has_more = true;
        while error.status == WcStatus::FLUSHED {
            match self.qp.next_completion() {
                Some(Completion::Failed(next)) => error = next,
                Some(_) => {}
                None if has_more => has_more = self.qp.poll(),
                None => break,
            }
        }
        error
    }
}

impl<C: EndpointOps> Endpoint<C> {
    /// Has the worker poll. This works in any context.
    pub(crate) fn schedule_poll(self: ArcBorrow<'_, Self>) {
        let pollers = match self.connection.is_urgent() {
            true => &self.registry.urgent_pollers,
            false => &self.registry.pollers,
        };
        // If that is pending already, on either, it has yet to look at the queue.
        pollers.enqueue(Arc::from(self));
    }
}

impl_has_work! {
    impl{C: EndpointOps} HasWork<Endpoint<C>> for Endpoint<C> { self.poller }
}

impl<C: EndpointOps> WorkItem for Endpoint<C> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let endpoint = this.as_arc_borrow();
        if (0..BATCHES_PER_TURN)
            .all(|_| endpoint.locked_then_post(|open| open.poll()) == Some(true))
        {
            endpoint.schedule_poll();
        }
    }
}

impl<C: EndpointOps> QueueHandler for Endpoint<C> {
    fn on_interrupt(self: ArcBorrow<'_, Self>) {
        C::on_interrupt(self);
    }

    fn on_qp_event(self: ArcBorrow<'_, Self>, event: QpEvent) {
        self.end(Reason::QpEvent(event));
    }
}
