// SPDX-License-Identifier: GPL-2.0

//! A rail's health and the choice between rails, on a virtual clock.

use crate::proto::rails::{
    health::{Fault, Health, State},
    placement::{Candidate, Motive, Order},
};
use proptest::{collection::vec, prelude::*, sample::select};

/// A connection's mount, and its rail.
type Connection = (usize, usize);

fn rail(state: State) -> Candidate {
    Candidate {
        state,
        is_standby: false,
        is_drained: false,
        is_allowed: true,
        siblings: 0,
        connections: 0,
    }
}

fn any_rail() -> impl Strategy<Value = Candidate> {
    let states = select(vec![
        State::Live,
        State::Live,
        State::Untried,
        State::Suspect,
        State::Down,
    ]);
    let rare = || prop::bool::weighted(0.2);
    (states, rare(), rare(), rare()).prop_map(|(state, is_standby, is_drained, is_barred)| {
        Candidate {
            is_standby,
            is_drained,
            is_allowed: !is_barred,
            ..rail(state)
        }
    })
}

/// The rails as the connection `me` sees them.
fn view(rails: &[Candidate], all: &[Connection], me: usize, mount: usize) -> Vec<Candidate> {
    let on = |at| {
        all.iter()
            .enumerate()
            .filter(move |(other, (_, rail))| *other != me && *rail == at)
    };
    let seen = rails.iter().enumerate().map(|(at, rail)| Candidate {
        siblings: on(at).filter(|(_, (own, _))| *own == mount).count(),
        connections: on(at).count(),
        ..*rail
    });
    seen.collect()
}

/// Moves one connection after another as it is advised, until none is. Returns the moves.
fn settle(rails: &[Candidate], all: &mut [Connection], home: usize) -> usize {
    let order = Order {
        rails: rails.len(),
        home,
        attempt: 0,
    };
    let mut moves = 0;
    loop {
        let before = moves;
        for me in 0..all.len() {
            let (mount, at) = all[me];
            let seen = view(rails, all, me, mount);
            if let Some((to, _)) = order.advise(seen.iter().copied(), Some((at, seen[at]))) {
                assert!(seen[to].is_usable() && seen[to].state == State::Live && to != at);
                (all[me].1, moves) = (to, moves + 1);
            }
        }
        assert!(moves <= 10 * all.len(), "the moves do not end");
        if moves == before {
            return moves;
        }
    }
}

fn is_even(all: &[Connection], mount: usize, among: impl Iterator<Item = usize>) -> bool {
    let shares =
        Vec::from_iter(among.map(|at| all.iter().filter(|one| **one == (mount, at)).count()));
    shares
        .iter()
        .max()
        .zip(shares.iter().min())
        .is_none_or(|(most, least)| most - least <= 1)
}

fn live(now: u64) -> Health {
    let mut health = Health::default();
    health.on_answer(now, false);
    health
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_new_connection_takes_a_rail_of_the_best_class(rails in vec(any_rail(), 1..9), home: usize, attempt: usize) {
        let class = |rail: &Candidate| match rail.state {
            _ if rail.is_drained => 4,
            State::Down => 4,
            State::Suspect => 2 + u8::from(rail.is_standby),
            _ => u8::from(rail.is_standby),
        };
        let chosen = Order { rails: rails.len(), home, attempt }.choose(rails.iter().copied());
        let best = rails.iter().filter(|rail| rail.is_allowed).map(class).min();
        prop_assert_eq!(chosen.map(|at| class(&rails[at])), best);
        prop_assert!(chosen.is_none_or(|at| rails[at].is_allowed));
        prop_assert_eq!(rails.iter().any(Candidate::is_usable), best.is_some_and(|best| best <= 1));
    }

    #[test]
    fn new_connections_spread_evenly_and_then_stay(count in 1..9_usize, mounts in vec(1..17_usize, 1..4), home: usize) {
        let (rails, mut all) = (vec![rail(State::Live); count], Vec::new());
        let order = Order { rails: count, home, attempt: 0 };
        for (mount, nconnect) in mounts.into_iter().enumerate() {
            for _ in 0..nconnect {
                all.push((mount, order.choose(view(&rails, &all, usize::MAX, mount).into_iter()).unwrap()));
                prop_assert!(is_even(&all, mount, 0..count));
            }
            prop_assert!(mount > 0 || settle(&rails, &mut all, home) == 0);
        }
        let totals = Vec::from_iter(all.iter().map(|(_, at)| (0, *at)));
        prop_assert!(is_even(&totals, 0, 0..count));
    }

    #[test]
    fn from_any_start_the_moves_end_with_each_mount_spread_evenly(
        mut rails in vec(any_rail(), 1..7), mut all in vec((0..3_usize, 0..7_usize), 1..30), home: usize,
    ) {
        rails.retain(|rail| rail.is_allowed && matches!(rail.state, State::Live | State::Down));
        rails.push(Candidate { is_standby: home % 2 == 0, ..rail(State::Live) });
        all.iter_mut().for_each(|(_, at)| *at %= rails.len());
        settle(&rails, &mut all, home);
        let has_main = rails.iter().any(|rail| rail.is_usable() && !rail.is_standby);
        let is_best = |at: &usize| rails[*at].is_usable() && rails[*at].is_standby != has_main;
        prop_assert!(all.iter().all(|(_, at)| is_best(at)));
        for mount in 0..3 {
            prop_assert!(is_even(&all, mount, (0..rails.len()).filter(is_best)));
        }
    }

    #[test]
    fn hosts_and_attempts_each_come_to_every_rail(count in 1..9_usize, first in 0..1000_usize) {
        for state in [State::Live, State::Down] {
            let order = |n| match state {
                State::Down => Order { rails: count, home: first, attempt: n },
                _ => Order { rails: count, home: n, attempt: first },
            };
            for n in first..first + count {
                prop_assert_eq!(order(n).choose(vec![rail(state); count].into_iter()), Some(n % count));
            }
        }
    }

    #[test]
    fn a_rail_that_flaps_is_held_out_twice_as_long_each_time(
        flaps in vec((0..60_000_u64, select(vec![Fault::Broken, Fault::Useless]), 1..5), 1..12),
    ) {
        let (mut now, mut health) = (100_000, live(100_000));
        for (strike, (uptime, fault, connections)) in flaps.into_iter().enumerate() {
            let began = now;
            now += uptime.max(1);
            for _ in 0..connections {
                health.on_fault(fault, began, now, false);
            }
            let hold = (1000 << strike).min(300_000);
            prop_assert_eq!((health.state(), health.hold(now)), (State::Down, hold));
            prop_assert_eq!(health.check_due(false, false), Some(now + hold));
            prop_assert_eq!(health.check_due(false, true), Some(now + 1000));
            health.on_answer(now + hold - 1, false);
            prop_assert_eq!(health.state(), State::Down);
            now += hold;
            health.on_answer(now, false);
            prop_assert_eq!(health.state(), State::Live);
        }
        health.on_fault(Fault::Broken, now, now + 60_000, false);
        prop_assert_eq!(health.hold(now + 60_000), 1000);
    }

    #[test]
    fn a_rail_is_checked_soon_after_an_outage_of_any_length(outage in 0..1_000_000_u64, check in 0..10_000_u64) {
        let (mut health, mut now) = (live(0), 5000);
        health.on_fault(Fault::Broken, 0, now, false);
        while now < 5000 + outage {
            let due = health.check_due(false, false).unwrap();
            prop_assert_eq!(due - now, ((now - 5000) / 2).clamp(1000, 8000));
            now = due + check;
            health.on_fault(Fault::Broken, due, now, false);
        }
        health.on_answer(health.check_due(false, false).unwrap(), false);
        prop_assert_eq!(health.state(), State::Live);
    }
}

#[test]
fn a_move_has_its_motive_and_goes_only_to_a_rail_that_works() {
    let order = Order {
        rails: 2,
        home: 0,
        attempt: 0,
    };
    let advise = |own: Candidate, other| order.advise([own, other].into_iter(), Some((0, own)));
    let (good, busy) = (
        rail(State::Live),
        Candidate {
            siblings: 1,
            ..rail(State::Live)
        },
    );
    assert_eq!(advise(good, good), None);
    assert_eq!(advise(busy, good), Some((1, Motive::Balance)));
    assert_eq!(
        advise(
            Candidate {
                is_drained: true,
                ..good
            },
            busy
        ),
        Some((1, Motive::Drained))
    );
    assert_eq!(advise(rail(State::Down), busy), Some((1, Motive::Down)));
    assert_eq!(advise(rail(State::Suspect), good), None);
    assert_eq!(advise(rail(State::Down), rail(State::Untried)), None);
    assert_eq!(
        order.advise([busy, good].into_iter(), None),
        Some((1, Motive::Removed))
    );
}

#[test]
fn one_lost_connection_costs_a_check_and_the_next_a_hold() {
    let mut health = Health::default();
    assert_eq!(
        (health.state(), health.check_due(false, false)),
        (State::Untried, Some(0))
    );
    health.on_answer(1000, false);
    assert_eq!(health.check_due(true, false), None);
    assert_eq!(health.check_due(false, false), Some(121_000));
    // Two connections of one outage, of which the second is slow to notice.
    for now in [2000, 3000] {
        health.on_fault(Fault::Doubtful, 1000, now, false);
        assert_eq!((health.state(), health.hold(now)), (State::Suspect, 0));
        assert_eq!(health.check_due(true, false), Some(0));
        health.on_answer(now + 10, false);
    }
    health.on_fault(Fault::Doubtful, 3500, 4000, false);
    assert_eq!((health.state(), health.hold(4000)), (State::Down, 2000));
    health.doubt();
    health.on_fault(Fault::Doubtful, 0, 4001, false);
    assert_eq!(health.state(), State::Down);
    health.on_answer(4002, true);
    assert_eq!(health.state(), State::Live);
    health.on_fault(Fault::Doubtful, 0, 4003, false);
    assert_eq!(health.state(), State::Suspect);
}

#[test]
fn a_rail_that_carries_nothing_is_held_out_longer_unless_none_does_better() {
    for (is_needed, holds) in [(false, [1000, 2000, 4000]), (true, [1000, 0, 0])] {
        let mut health = Health::default();
        for (now, hold) in [100_000, 200_000, 300_000].into_iter().zip(holds) {
            health.on_fault(Fault::Useless, now - 1, now, is_needed);
            assert_eq!(health.hold(now), hold);
        }
        health.reconsider();
        assert_eq!(health.check_due(false, false), Some(0));
    }
}

#[test]
fn a_suspect_rail_loses_only_to_one_that_has_answered_since() {
    let mut suspect = live(0);
    assert_eq!(suspect.outrun_at(5000, &live(5100)), None);
    suspect.reconsider();
    assert_eq!(suspect.outrun_at(5000, &live(4999)), None);
    assert_eq!(suspect.outrun_at(5000, &live(5000)), Some(6500));
    assert_eq!(suspect.outrun_at(5000, &live(9000)), Some(9750));
    let mut other = live(5100);
    other.doubt();
    assert_eq!(suspect.outrun_at(5000, &other), None);
}
