// SPDX-License-Identifier: GPL-2.0

//! Finding out whether a peer takes probes, where its adapter does not say.
//!
//! On iWARP a probe has succeeded once TCP has taken it, and a peer that refuses it just closes the
//! connection. Elsewhere the probe fails with a status of its own, but the peer's disconnect can
//! overtake that. So the first probe is a trial, and a connection that ends during the trial speaks
//! of a refusal.

use super::Millis;

/// A peer that refuses a probe closes the connection within a round trip. This is ample.
const TRIAL: Millis = 1000;

/// A peer that has been silent for longer may have rebooted, which looks just like a refusal.
const RECENTLY_HEARD: Millis = 10_000;

/// How long a peer that is suspected of refusing probes may leave a new connection unanswered.
const FIRST_ANSWER: Millis = 5000;

/// What a connection knows of its probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Probing {
    /// None may be sent.
    Off,
    /// None may be sent before this time, or once the peer has spoken.
    Withheld(Millis),
    #[default]
    Untried,
    /// The first was sent at this time, and nothing has come since.
    OnTrial(Millis),
    Taken,
}

impl Probing {
    /// For a new connection to a suspect. A siw server can overlook a call that arrives just as it
    /// accepts, and only more bytes wake it. So one that never answers is tried again.
    pub(crate) fn withheld(now: Millis) -> Self {
        Self::Withheld(now.saturating_add(FIRST_ANSWER))
    }

    /// Whether a probe cannot be counted on.
    #[inline]
    pub(crate) fn is_off(self) -> bool {
        matches!(self, Self::Off | Self::Withheld(_))
    }

    pub(crate) fn allows_probe(self, now: Millis) -> bool {
        !self.is_off() || matches!(self, Self::Withheld(until) if now >= until)
    }

    /// Notes a probe to a peer that was expected to speak `silence` ago.
    pub(crate) fn probed(&mut self, now: Millis, silence: Millis) {
        match *self {
            Self::Untried if silence > RECENTLY_HEARD => {}
            Self::Untried | Self::Withheld(_) => *self = Self::OnTrial(now),
            _ => {}
        }
    }

    /// Notes a message from the peer. One that comes soon may have crossed the probe, and proves
    /// nothing.
    #[inline]
    pub(crate) fn heard(&mut self, now: impl FnOnce() -> Millis) {
        match *self {
            Self::Withheld(_) => *self = Self::Off,
            Self::OnTrial(_) if self.is_on_trial(now()) => *self = Self::Untried,
            Self::OnTrial(_) => *self = Self::Taken,
            _ => {}
        }
    }

    pub(crate) fn is_on_trial(self, now: Millis) -> bool {
        matches!(self, Self::OnTrial(since) if now.saturating_sub(since) < TRIAL)
    }
}
