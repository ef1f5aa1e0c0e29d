// SPDX-License-Identifier: GPL-2.0

//! The owner's regular look at a connection that is up: for a dead server, for calls that will
//! never be answered, and for memory that is no longer needed.

use super::{
    connection::Open,
    pools,
    resends::{
        self,
        Verdict, //
    },
    settings, //
};
use crate::{
    endpoint::{
        Cause,
        Liveness,
        Reason, //
    },
    frwr::SurplusRegions,
    proto::{
        usage::PeakUsage,
        Millis, //
    }, //
};

/// The owner looks at a busy connection at least this often.
const TICK: Millis = 1000;

/// How long a cancelled task may have to wait on a send queue that does not move.
const FENCE_TIMEOUT: Millis = 5000;

/// Returns the time until the next look, unless only a new call can make one worthwhile.
pub(super) fn check(
    open: &mut Open<'_>,
    liveness: &mut Liveness,
    surplus: &mut SurplusRegions,
    now: Millis,
) -> Result<Option<Millis>, Reason> {
    let resend = check_resends(open, now)?;
    pools::trim(open, now, surplus);

    let (state, queue) = (&mut *open.state, open.qp.send());
    state.affordable = usize::MAX;
    let abandoned = state.calls.abandoned();
    let calls = &mut state.calls;
    // Only a new connection brings back the credit of a call that is never answered.
    if state.is_blocked && abandoned * 2 > state.window && calls.any(|call| call.is_overdue(now)) {
        return Err(Reason::GaveUp(Cause::CreditsAbandoned));
    }
    let is_waiting = calls.len() > abandoned || state.is_blocked;
    let is_fencing = abandoned > 0
        && calls.any(|call| call.is_abandoned() && call.is_direct && !call.is_fenced());
    if liveness.stalled_for(queue, now) >= FENCE_TIMEOUT && is_fencing {
        return Err(Reason::GaveUp(Cause::FenceStuck));
    }
    let receives = &open.connection.client.statistics.traffic.receives;
    let interval = settings::PROBE_INTERVAL.millis();
    liveness.probe(queue, is_waiting.then(|| receives.get()), interval, now);

    state.is_unwatched = !is_waiting && !is_fencing;
    let tick = match (state.is_unwatched, interval) {
        (true, _) => state.usage.is_pending().then_some(PeakUsage::PERIOD),
        (false, 0) => Some(TICK),
        (false, _) => Some(interval.min(TICK)),
    };
    let rail = open.review_rail(now)?;
    Ok([tick, resend, rail].into_iter().flatten().min())
}

fn check_resends(open: &mut Open<'_>, now: Millis) -> Result<Option<Millis>, Reason> {
    let resending_since = open.connection.client.link.lock().resending_since;
    match open
        .state
        .resends
        .review(&mut open.state.calls, resending_since, now)
    {
        Verdict::Wait(time) => Ok(time),
        Verdict::SendNull => {
            // If it cannot be sent, the next look tries again.
            open.try_send_null();
            Ok(Some(resends::TICK))
        }
        Verdict::Reconnect => Err(Reason::GaveUp(Cause::CallIgnored)),
    }
}
