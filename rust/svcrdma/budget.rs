// SPDX-License-Identifier: GPL-2.0

//! The memory that all connections together may hold for chunks, and its fair sharing.
//!
//! A client, which is an address in a network namespace, gets more only while it holds less than
//! what is still free. So one client can have half, however many connections it opens, and each
//! leaves room for the next. Of the clients that must wait, the one that holds least goes first.
//! Small holdings count as none, or one stuck call would keep its client behind many others for
//! ever.
//!
//! While most of the budget is free, a connection keeps what it has been given for its next calls,
//! and so does not take the budget's lock.

use super::settings;
use crate::os::{
    compat::GFP_TRY,
    fifo::{
        Fifo,
        Node, //
    },
    memory, //
};
use core::{
    mem,
    net::IpAddr, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    }, //
};

/// The bytes that one connection may hold for calls that wait, and as much again for replies, if
/// the budgets allow.
pub(super) const CONNECTION_LIMIT: usize = 16 << 20;

/// A connection, as the budget knows it.
pub(super) trait Waiter: Send + Sync {
    /// [`Share::take`] has failed, and would now succeed. This runs under the budget's lock.
    fn on_granted(self: ArcBorrow<'_, Self>);
}

/// The size of one budget. Calls and replies have one each, since a call gives its memory back only
/// when its reply has some.
fn limit() -> usize {
    let total = match settings::MEMORY.get() {
        0 => memory::total() / 16,
        mebibytes => mebibytes.saturating_mul(1 << 20),
    };
    total / 2
}

/// A network namespace's inode number, and an address in it.
type ClientKey = (u32, IpAddr);

/// A waiting client's place: by its [`Account::counted`], and then by when it was last served.
type Place = (usize, u64);

struct Account {
    held: usize,
    connections: usize,
    /// Each with the bytes that it waits for.
    waiters: Fifo<(Arc<Claim>, usize)>,
    place: Place,
    /// The memory for its entry in the queue of waiting clients, while it has none.
    entry: Option<RBTreeNodeReservation<Place, ClientKey>>,
}

impl Account {
    fn new() -> Result<Self> {
        Ok(Self {
            held: 0,
            connections: 0,
            waiters: Fifo::default(),
            place: (0, 0),
            entry: Some(RBTreeNodeReservation::new(GFP_TRY)?),
        })
    }

    /// What it holds, as far as that counts against it.
    fn counted(&self, limit: usize) -> usize {
        match self.held < limit / 64 {
            true => 0,
            false => self.held,
        }
    }

    /// Whether it is fair to give it `len` more bytes. A call above half the limit counts as half.
    fn may_have(&self, len: usize, total_held: usize, limit: usize) -> bool {
        self.counted(limit) + len.min(limit / 2) <= limit.saturating_sub(total_held)
    }
}

/// How the budget reaches a connection that waits.
struct Claim {
    waiter: Arc<dyn Waiter>,
    client: ClientKey,
    /// Bytes that have been charged to the client, and that the connection has yet to collect.
    granted: Atomic<usize>,
}

struct Accounts {
    limit: usize,
    held: usize,
    by_client: RBTree<ClientKey, Account>,
    /// The clients that have waiters.
    queue: RBTree<Place, ClientKey>,
    turns: u64,
}

impl Accounts {
    /// Changes an account, and keeps the total and the queue in step with it.
    fn change(&mut self, client: &ClientKey, change: impl FnOnce(&mut Account)) {
        let Some(account) = self.by_client.get_mut(client) else {
            return;
        };
        let held = account.held;
        let waiters = account.waiters.len();
        if let Some(entry) = self.queue.remove_node(&account.place) {
            account.entry = Some(entry.into_reservation());
        }
        change(account);
        self.held = self.held - held + account.held;
        if waiters == 0 || account.waiters.len() < waiters {
            self.turns += 1;
            account.place.1 = self.turns;
        }
        account.place.0 = account.counted(self.limit);
        if let Some(entry) = account.entry.take_if(|_| !account.waiters.is_empty()) {
            self.queue.insert(entry.into_node(account.place, *client));
        }
    }

    /// The client whose turn it is, if its first waiter can be served.
    fn next_to_serve(&mut self) -> Option<ClientKey> {
        let client = *self.queue.values().next()?;
        let account = self.by_client.get_mut(&client)?;
        let len = account.waiters.front_mut()?.1;
        account
            .may_have(len, self.held, self.limit)
            .then_some(client)
    }

    fn serve_waiters(&mut self) {
        while let Some(client) = self.next_to_serve() {
            self.change(&client, |account| {
                if let Some((claim, len)) = account.waiters.pop_front().as_deref() {
                    account.held += len;
                    claim.granted.store(*len, Release);
                    claim.waiter.as_arc_borrow().on_granted();
                }
            });
        }
    }
}

#[pin_data]
pub(super) struct Budget {
    /// Is taken under an endpoint's lock.
    #[pin]
    accounts: Mutex<Accounts>,
    /// Whether connections must give back at once what they do not use.
    is_tight: AtomicFlag,
}

impl Budget {
    pub(super) fn new() -> Result<Arc<Self>> {
        let budget = pin_init!(Self {
            accounts <- new_mutex!(Accounts {
                limit: 0,
                held: 0,
                by_client: RBTree::new(),
                queue: RBTree::new(),
                turns: 0,
            }),
            is_tight: AtomicFlag::new(false),
        });
        Arc::pin_init(budget, GFP_KERNEL)
    }

    /// Changes the accounts, and then serves whoever can be served.
    fn update<R>(&self, change: impl FnOnce(&mut Accounts) -> R) -> R {
        let mut accounts = self.accounts.lock();
        accounts.limit = limit();
        let result = change(&mut accounts);
        accounts.serve_waiters();
        let is_tight = accounts.held > accounts.limit / 4 || !accounts.queue.is_empty();
        if is_tight != self.is_tight.load(Relaxed) {
            self.is_tight.store(is_tight, Relaxed);
        }
        result
    }
}

/// One connection's part of a [`Budget`]. It keeps its waiter alive, so it belongs in the state
/// that the tear-down drops.
pub(super) struct Share {
    budget: Arc<Budget>,
    claim: Arc<Claim>,
    /// The bytes that it has been charged for: those in use, and those kept for later.
    used: usize,
    spare: usize,
    is_waiting: bool,
}

impl Share {
    pub(super) fn new(
        budget: &Arc<Budget>,
        client: ClientKey,
        waiter: Arc<dyn Waiter>,
    ) -> Result<Self> {
        let claim = Claim {
            waiter,
            client,
            granted: Atomic::new(0),
        };
        let claim = Arc::new(claim, GFP_TRY)?;
        let accounts = &mut budget.accounts.lock().by_client;
        if accounts.get(&client).is_none() {
            accounts.try_create_and_insert(client, Account::new()?, GFP_TRY)?;
        }
        accounts.get_mut(&client).ok_or(ENOMEM)?.connections += 1;
        Ok(Self {
            budget: budget.clone(),
            claim,
            used: 0,
            spare: 0,
            is_waiting: false,
        })
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    pub(super) fn spare(&self) -> usize {
        self.spare
    }

    fn collect(&mut self) {
        if self.is_waiting && self.claim.granted.load(Relaxed) > 0 {
            self.spare += self.claim.granted.xchg(0, Acquire);
            self.is_waiting = false;
        }
    }

    /// Takes `len` bytes into use, or else has the waiter told when it can.
    pub(super) fn take(&mut self, len: usize) -> bool {
        self.collect();
        if self.spare < len && !self.is_waiting {
            self.ask(len);
            self.collect();
        }
        let Some(rest) = self.spare.checked_sub(len) else {
            return false;
        };
        (self.spare, self.used) = (rest, self.used + len);
        true
    }

    fn ask(&mut self, len: usize) {
        let claim = &self.claim;
        let spare = mem::take(&mut self.spare);
        self.budget.update(|accounts| {
            let limit = accounts.limit;
            let total_held = accounts.held - spare;
            let is_first = accounts.queue.is_empty();
            accounts.change(&claim.client, |account| {
                account.held -= spare;
                if is_first && account.may_have(len, total_held, limit) {
                    account.held += len;
                    self.spare = len;
                // Without memory even for this, the owner's next look asks again.
                } else if let Ok(waiter) = Node::new((claim.clone(), len)) {
                    account.waiters.push_back(waiter);
                    self.is_waiting = true;
                }
            });
        });
    }

    /// Ends the use of `len` bytes.
    pub(super) fn give(&mut self, len: usize) {
        self.used -= len;
        self.spare += len;
        if self.budget.is_tight.load(Relaxed) {
            self.trim();
        }
    }

    /// Gives back what is not in use. That also lets a new limit take effect for those who wait.
    pub(super) fn trim(&mut self) {
        let spare = mem::take(&mut self.spare);
        if spare > 0 || self.is_waiting {
            (self.budget).update(|accounts| {
                accounts.change(&self.claim.client, |account| account.held -= spare)
            });
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let client = &self.claim.client;
        self.budget.update(|accounts| {
            let mut is_last = false;
            accounts.change(client, |account| {
                (account.waiters).retain(|(claim, _)| !Arc::ptr_eq(claim, &self.claim));
                account.held -= self.used + self.spare + self.claim.granted.load(Relaxed);
                account.connections -= 1;
                is_last = account.connections == 0;
            });
            if is_last {
                accounts.by_client.remove(client);
            }
        });
    }
}

#[kunit_tests(rpcrdma_budget)]
mod tests {
    use super::*;
    use crate::os::Stat;

    #[test]
    fn what_one_client_gives_back_goes_to_the_one_that_waits() -> Result {
        #[derive(Default)]
        struct Wakes(Stat);

        impl Waiter for Wakes {
            fn on_granted(self: ArcBorrow<'_, Self>) {
                self.0.add(1);
            }
        }

        let budget = Budget::new()?;
        let wakes = Arc::new(Wakes::default(), GFP_KERNEL)?;
        let half = limit() / 2;
        let share = |host| Share::new(&budget, (0, [192, 0, 2, host].into()), wakes.clone());
        let mut first = share(1)?;
        let mut second = share(2)?;
        let mut third = share(3)?;
        assert!(first.take(half) && second.take(half));
        assert!(!third.take(half));
        assert_eq!(wakes.0.get(), 0);
        first.give(half);
        assert_eq!(wakes.0.get(), 1);
        assert!(third.take(half));
        Ok(())
    }

    #[test]
    fn one_stuck_call_does_not_put_a_client_behind_a_crowd() -> Result {
        let (mut account, limit) = (Account::new()?, 512 << 20);
        account.held = 1 << 20;
        assert_eq!(account.counted(limit), 0);
        assert!(account.may_have(1 << 20, 511 << 20, limit));
        assert!(!account.may_have(1 << 20, 512 << 20, limit));
        account.held = 8 << 20;
        assert_eq!(account.counted(limit), 8 << 20);
        assert!(!account.may_have(1 << 20, 504 << 20, limit));
        Ok(())
    }
}
