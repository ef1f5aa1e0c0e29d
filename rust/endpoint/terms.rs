// SPDX-License-Identifier: GPL-2.0

//! What holds on the latest connection, and where that is less than the settings ask for.

use super::status::{
    write_stats,
    OrDash, //
};
use crate::{
    os::{
        self,
        procfs::Output,
        Stat, //
    },
    proto::private_data::{
        ConnectPrivate,
        Offers, //
    }, //
};
use core::fmt;

/// What has kept a setting from taking full effect.
#[derive(Clone, Copy)]
pub(crate) enum Cap {
    Device = 1,
    Peer,
    /// Inline sizes are whole KiB.
    Protocol,
}

impl Cap {
    /// What has made an inline threshold less than its setting.
    pub(crate) fn of_inline(setting: usize, offered: usize, agreed: usize) -> Option<Self> {
        match agreed < offered {
            true => Some(Self::Peer),
            false => (offered < setting).then_some(Self::Protocol),
        }
    }
}

/// The [`Cap`] on one setting, if it has one.
#[derive(Default)]
pub(crate) struct Capped(Stat);

impl Capped {
    pub(crate) fn set(&self, cap: Option<Cap>) {
        self.0.set(cap.map_or(0, |cap| cap as usize));
    }

    fn name(&self) -> Option<&'static str> {
        let names = ["device", "peer", "protocol"];
        names.get((self.0.get() as usize).checked_sub(1)?).copied()
    }
}

/// Displays as `SETTING:CAP` for each setting that has one, with commas between, or as `-`.
struct Caps<'a>(&'a [(&'a str, &'a Capped)]);

impl fmt::Display for Caps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (setting, capped) in self.0 {
            if let Some(cap) = capped.name() {
                write!(f, "{separator}{setting}:{cap}")?;
                separator = ",";
            }
        }
        f.write_str(if separator.is_empty() { "-" } else { "" })
    }
}

#[derive(Default)]
pub(crate) struct Terms {
    inline_send: Stat,
    inline_receive: Stat,
    remote_invalidate: Stat,
    /// The inline sizes that each end has offered, for sending and for receiving.
    ours: [Stat; 2],
    theirs: [Stat; 2],
    connected_at: Stat,
    connects: Stat,
    pub(crate) credits: Stat,
    max_credits: Stat,
}

impl Terms {
    /// `max_credits` is how many a client asks for, or a server would grant.
    pub(crate) fn connected(&self, offers: &Offers, max_credits: usize) {
        let agreed = offers.agreed();
        self.inline_send.set(agreed.send);
        self.inline_receive.set(agreed.receive);
        self.remote_invalidate.set(agreed.remote_invalidate.into());
        let theirs = offers.theirs.unwrap_or(ConnectPrivate::DEFAULT);
        for ([send, receive], offer) in [(&self.ours, offers.ours), (&self.theirs, theirs)] {
            send.set(offer.send);
            receive.set(offer.receive);
        }
        self.max_credits.set(max_credits);
        self.connected_at.set((os::now() / 1000) as usize);
        self.connects.add(1);
    }

    /// The smaller inline threshold, or zero before the first connection.
    pub(crate) fn threshold(&self) -> usize {
        self.inline_send.get().min(self.inline_receive.get()) as usize
    }

    /// The seconds since the latest connection began, if there has been one.
    pub(crate) fn age(&self) -> Option<u64> {
        (self.connects.get() > 0)
            .then(|| (os::now() / 1000).saturating_sub(self.connected_at.get()))
    }

    pub(crate) fn write(&self, output: &Output<'_>, is_connected: bool, caps: &[(&str, &Capped)]) {
        write_stats(
            output,
            &[
                ("inline_send", &self.inline_send),
                ("inline_receive", &self.inline_receive),
                ("remote_invalidate", &self.remote_invalidate),
                ("credits", &self.credits),
                ("max_credits", &self.max_credits),
                ("our_inline_send", &self.ours[0]),
                ("our_inline_receive", &self.ours[1]),
                ("peer_inline_send", &self.theirs[0]),
                ("peer_inline_receive", &self.theirs[1]),
                ("connects", &self.connects),
            ],
        );
        write!(
            output,
            " reconnects={} age={} capped={}",
            self.connects.get().saturating_sub(1),
            OrDash(self.age().filter(|_| is_connected)),
            Caps(caps)
        );
    }
}
