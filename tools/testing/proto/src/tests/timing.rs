// SPDX-License-Identifier: GPL-2.0

//! The histogram's buckets, and the sums of waiting.

use crate::proto::{
    private_data::{ConnectPrivate, Offers},
    timing::{bound, bucket, Holdup, Wait, Waiters, BUCKETS},
};
use proptest::{collection::vec, prelude::*};

#[test]
fn a_bucket_ends_at_its_bound() {
    let bounds = Vec::from_iter((0..2 * BUCKETS).map_while(bound));
    assert_eq!(bounds[..5], [8, 12, 16, 24, 32]);
    assert_eq!(
        (bounds.len(), bounds.last()),
        (BUCKETS - 1, Some(&(1 << 26)))
    );
    for (index, bound) in bounds.into_iter().enumerate() {
        assert_eq!((bucket(bound), bucket(bound + 1)), (index, index + 1));
    }
    assert_eq!((bucket(0), bucket(u64::MAX)), (0, BUCKETS - 1));
}

#[test]
fn only_a_call_that_was_queued_during_a_shortage_was_held_up() {
    let mut holdup = Holdup::default();
    assert_eq!(holdup.of_call(0, 5), None);
    holdup.begin(Some(Wait::Region), 10);
    assert_eq!(holdup.of_call(10, 12), Some((Wait::Region, 2)));
    holdup.begin(Some(Wait::Credit), 20);
    holdup.end(30);
    // The first had been waiting for a connection.
    let waited = [1, 15, 30, 31].map(|queued| holdup.of_call(queued, 32).map(|(_, time)| time));
    assert_eq!(waited, [Some(22), Some(17), Some(2), None]);

    holdup.begin(None, 40);
    assert_eq!(holdup.of_call(35, 50), None);
    holdup.begin(Some(Wait::Credit), 50);
    assert_eq!(holdup.of_call(35, 60), Some((Wait::Credit, 10)));
}

#[test]
fn a_change_of_cause_is_news_only_if_somebody_waits() {
    let mut waiters = Waiters::default();
    assert!(waiters.is_empty() && waiters.is(0, Wait::Read) && !waiters.is(1, Wait::Credit));
    waiters.update(2, Wait::Read, 5);
    assert!(!waiters.is_empty() && waiters.is(2, Wait::Read) && !waiters.is(2, Wait::Memory));
    assert_eq!(
        [waiters.lap(8), waiters.lap(9)],
        [(Wait::Read, 6), (Wait::Read, 2)]
    );
}

#[test]
fn matched_offers_are_the_larger_in_each_direction() {
    let ours = ConnectPrivate::new(2048, 8192, true);
    let offers = Offers {
        ours,
        theirs: Some(ConnectPrivate::new(4096, 5120, true)),
    };
    assert_eq!(offers.agreed(), ConnectPrivate::new(2048, 4096, true));
    let fits = [(5120, 8192), (5121, 8192), (5120, 8193)]
        .map(|(call, reply)| offers.would_fit_if_matched(call, reply));
    assert_eq!(fits, [true, false, false]);
    assert!(!Offers { ours, theirs: None }.would_fit_if_matched(2049, 0));
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_queues_length_adds_up_to_each_calls_wait(calls in vec((0..50_u64, 0..50_u64), 0..20)) {
        let mut waiters = Waiters::default();
        let mut total = 0;
        for now in 0..100 {
            let count = calls.iter().filter(|(came, wait)| (*came..came + wait).contains(&now)).count();
            if !waiters.is(count, Wait::Thread) {
                total += waiters.update(count, Wait::Thread, now).1;
            }
        }
        prop_assert_eq!(total, calls.iter().map(|(_, wait)| wait).sum::<u64>());
    }
}
