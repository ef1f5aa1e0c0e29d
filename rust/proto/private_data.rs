// SPDX-License-Identifier: GPL-2.0

//! What each side offers in its connection's private data (RFC 8797).

const MAGIC: [u8; 4] = 0xf6ab_0e18_u32.to_be_bytes();
const VERSION: u8 = 1;
const REMOTE_INVALIDATE: u8 = 1;

/// Sizes are exchanged in this unit, and a peer that names none takes one unit.
const UNIT: usize = 1024;

/// One side's inline thresholds, and whether it takes part in remote invalidation (RFC 8797, 4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectPrivate {
    pub(crate) send: usize,
    pub(crate) receive: usize,
    pub(crate) remote_invalidate: bool,
}

fn to_code(size: usize) -> u8 {
    let units = size / UNIT;
    units.saturating_sub(1).try_into().unwrap_or(u8::MAX)
}

fn from_code(code: u8) -> usize {
    usize::from(code).saturating_add(1).saturating_mul(UNIT)
}

impl ConnectPrivate {
    /// What a peer without private data is taken to offer.
    pub(crate) const DEFAULT: Self = Self {
        send: UNIT,
        receive: UNIT,
        remote_invalidate: false,
    };

    /// Our offer, with the sizes rounded down to what the format can say.
    pub(crate) fn new(send: usize, receive: usize, remote_invalidate: bool) -> Self {
        Self {
            send: from_code(to_code(send)),
            receive: from_code(to_code(receive)),
            remote_invalidate,
        }
    }

    pub(crate) fn encode(&self) -> [u8; 8] {
        let [a, b, c, d] = MAGIC;
        let flags = u8::from(self.remote_invalidate);
        let send = to_code(self.send);
        let receive = to_code(self.receive);
        [a, b, c, d, VERSION, flags, send, receive]
    }

    /// Looks for an offer at any offset, since other layers may put their own data first.
    pub(crate) fn find(private_data: &[u8]) -> Option<Self> {
        private_data.windows(8).find_map(|bytes| match *bytes {
            [a, b, c, d, VERSION, flags, send, receive] if [a, b, c, d] == MAGIC => Some(Self {
                send: from_code(send),
                receive: from_code(receive),
                remote_invalidate: flags & REMOTE_INVALIDATE != 0,
            }),
            _ => None,
        })
    }

    /// What holds on a connection where we offered `self`, from our point of view.
    pub(crate) fn agree(&self, peer: Option<Self>) -> Self {
        let peer = peer.unwrap_or(Self::DEFAULT);
        Self {
            send: self.send.min(peer.receive),
            receive: self.receive.min(peer.send),
            remote_invalidate: self.remote_invalidate && peer.remote_invalidate,
        }
    }
}

/// What the two ends of a connection have offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offers {
    pub(crate) ours: ConnectPrivate,
    pub(crate) theirs: Option<ConnectPrivate>,
}

impl Offers {
    pub(crate) fn agreed(&self) -> ConnectPrivate {
        self.ours.agree(self.theirs)
    }

    /// Whether a call and a reply of these sizes would both go inline, if the end that offered less
    /// had offered as much as the other.
    pub(crate) fn would_fit_if_matched(&self, call: usize, reply: usize) -> bool {
        let theirs = self.theirs.unwrap_or(ConnectPrivate::DEFAULT);
        call <= self.ours.send.max(theirs.receive) && reply <= self.ours.receive.max(theirs.send)
    }
}
