// SPDX-License-Identifier: GPL-2.0

//! Which messages wait for a doorbell.

use crate::proto::batching::Batching;
use proptest::{collection::vec, prelude::*};

/// Submits one message as an endpoint does, and says whether it was held.
fn send(batching: &mut Batching, expects_poller: &mut bool, in_flight: usize) -> bool {
    let is_held = batching.hold(1, in_flight);
    *expects_poller |= is_held;
    if !is_held {
        batching.posted(*expects_poller);
    }
    is_held
}

/// How many messages are posted at once before the next try, which gathers `count` of them.
fn pause_before(batching: &mut Batching, count: usize, has_found_any: bool) -> usize {
    let pause = (0..2000).take_while(|_| !send(batching, &mut false, 8));
    let pause = pause.count();
    assert!((1..count).all(|_| send(batching, &mut true, 8)));
    batching.polled(has_found_any);
    pause
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn at_most_seven_wait_and_only_on_a_busy_connection(steps in vec((0..12_usize, 0..10), 0..300)) {
        let (mut batching, mut expects_poller, mut held) = (Batching::default(), false, 0);
        for (in_flight, kind) in steps {
            if kind == 0 {
                batching.polled(in_flight % 2 == 0);
                (expects_poller, held) = (false, 0);
                continue;
            }
            let may_hold = expects_poller || in_flight >= 8;
            held = if send(&mut batching, &mut expects_poller, in_flight) { held + 1 } else { 0 };
            prop_assert!(held <= 7 * usize::from(may_hold));
        }
    }
}

#[test]
fn every_eighth_message_rings_while_the_poller_is_awaited() {
    let (mut batching, mut expects_poller) = (Batching::default(), false);
    assert!(!batching.hold(0, 100) && !batching.hold(1, 7));
    let rung: Vec<usize> = (1..=20)
        .filter(|&n| {
            !send(
                &mut batching,
                &mut expects_poller,
                if n == 1 { 8 } else { 1 },
            )
        })
        .collect();
    assert_eq!(rung, [8, 16]);
    assert!(batching.hold(0, 0));
}

#[test]
fn a_message_that_was_posted_all_the_same_starts_no_batch() {
    let mut batching = Batching::default();
    assert!(batching.hold(1, 8));
    batching.posted(false);
    assert!(!batching.hold(1, 1));
}

#[test]
fn tries_that_do_not_pay_become_rare_until_one_does() {
    let mut batching = Batching::default();
    batching.polled(false);
    let pauses = [(); 13].map(|()| pause_before(&mut batching, 3, false));
    assert_eq!(pauses[..5], [0, 1, 2, 4, 8]);
    assert_eq!(pauses[10..], [512, 1024, 1024]);
    for (count, has_found_any) in [(4, false), (1, true)] {
        assert!(pause_before(&mut batching, count, has_found_any) > 1);
        assert_eq!(pause_before(&mut batching, 1, false), 0);
        // A poll for which nothing waited says nothing.
        batching.polled(true);
        assert_eq!(pause_before(&mut batching, 1, false), 1);
        assert_eq!(pause_before(&mut batching, 1, false), 2);
    }
}
