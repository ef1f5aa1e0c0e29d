// SPDX-License-Identifier: GPL-2.0

//! Credits, back-off and the log's allowance, on a virtual clock.

use crate::proto::{
    credits::{window, Grant},
    outage::Outage,
    probing::Probing,
    retry::{resend_delay, ConnectHistory, LogLine, Outcome},
    usage::PeakUsage,
};
use proptest::{collection::vec, prelude::*};

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn every_granted_credit_has_a_receive(limit in 1..200_usize, steps in vec(prop::bool::weighted(0.7), 0..400)) {
        let mut grant = Grant::new(limit, 2);
        let (mut granted, mut posted) = (1, grant.receives());
        for is_call in steps {
            if is_call && grant.unanswered() < granted {
                prop_assert!(posted > 2, "a call within the grant would use up the slack");
                posted -= 1;
                grant.call_arrived();
            } else if grant.unanswered() > 0 {
                grant.call_ended();
                posted = posted.max(grant.receives());
                granted = grant.value(posted) as usize;
                prop_assert!((limit.min(32)..=limit).contains(&granted));
            }
        }
    }

    #[test]
    fn a_route_of_any_delay_is_resolved_in_the_end(delay in 1..100_000_000_u64) {
        let (mut history, mut now) = (ConnectHistory::default(), 0);
        history.replied(0);
        history.started(now, 1200);
        prop_assert_eq!(history.route_timeout(1200), 1200);
        while history.route_timeout(1200) < delay {
            now += history.route_timeout(1200);
            prop_assert!(now < 2 * delay, "the attempts before it take too long");
            history.ended(now, Outcome::Failed, 0);
            history.route_timed_out();
            history.started(now, 1200);
        }
        history.replied(now);
        history.started(now, 1200);
        prop_assert_eq!(history.route_timeout(1200), 1200);
    }

    #[test]
    fn a_flapping_server_gets_one_connect_a_second_and_few_lines(randoms in vec(any::<u32>(), 60), causes in vec(0..9, 60)) {
        let (mut history, mut now, mut lines) = (ConnectHistory::default(), 0, Vec::new());
        for (round, (random, cause)) in randoms.into_iter().zip(causes).enumerate() {
            let start = history.next_start(1000, random);
            prop_assert!(round == 0 || (1000..1250).contains(&(start - now)));
            now = start;
            history.started(now, 1000);
            lines.extend(history.ended(now, Outcome::NoReply, cause));
        }
        prop_assert!(lines.len() <= 5 && lines.contains(&LogLine::Flapping), "{lines:?}");
    }
}

#[test]
fn the_grant_grows_only_with_use_and_shrinks_without_receives() {
    let mut grant = Grant::new(128, 4);
    assert_eq!(grant.value(1000), 32);
    (0..25).for_each(|_| grant.call_arrived());
    assert_eq!((grant.value(1000), grant.value(10)), (64, 31));
    let mut at_the_mark = Grant::new(128, 4);
    (0..24).for_each(|_| at_the_mark.call_arrived());
    assert_eq!(at_the_mark.value(1000), 32);
    (0..500).for_each(|_| grant.call_arrived());
    assert_eq!((grant.value(0), grant.receives()), (128, 0));
    assert_eq!(Grant::new(128, 4).value(0), 1);
}

#[test]
fn the_grant_shrinks_to_twice_what_is_in_use_and_never_grows_by_that() {
    let mut grant = Grant::new(128, 4);
    (0..100).for_each(|_| grant.call_arrived());
    let mut after = |ended: usize, dropped: usize| {
        (0..ended).for_each(|_| grant.call_ended());
        (0..dropped).for_each(|_| grant.call_dropped());
        grant.shrink();
        grant.value(1000)
    };
    assert_eq!([after(0, 0), after(70, 10), after(30, 0)], [128, 80, 32]);
    assert_eq!(grant.receives(), 128 + 4);
    grant.announce();
    assert_eq!(grant.receives(), 32 + 4);
}

#[test]
fn the_window_is_never_zero_and_never_above_the_request() {
    assert_eq!(
        [0, 1, 64, u32::MAX].map(|granted| window(128, granted)),
        [1, 1, 64, 128]
    );
}

#[test]
fn the_back_off_doubles_and_only_a_reply_resets_it() {
    let mut history = ConnectHistory::default();
    let fail = |history: &mut ConnectHistory<u8>| {
        history.started(0, 1000);
        history.ended(0, Outcome::Failed, 0);
        history.next_start(1000, 0)
    };
    assert_eq!(
        [(); 6].map(|()| fail(&mut history)),
        [125, 250, 500, 1000, 1000, 1000]
    );
    assert_eq!(
        (history.next_start(1000, 499), history.last_cause()),
        (1249, Some(0))
    );
    history.note_cause(7);
    assert_eq!(history.last_cause(), Some(7));
    history.reset_backoff();
    assert_eq!(fail(&mut history), 125);
    assert_eq!(history.replied(4000), Some(4000));
    assert_eq!(history.replied(5000), None);
    assert_eq!(fail(&mut history), 125);
}

#[test]
fn a_slow_server_is_waited_for_at_first_and_in_a_long_outage() {
    let mut history = ConnectHistory::default();
    assert_eq!(history.started(0, 100), 800);
    history.replied(0);
    let waits = [(); 40].map(|()| {
        history.ended(0, Outcome::Failed, 0);
        history.started(0, 100)
    });
    assert!(waits[..31].iter().all(|wait| *wait == 100));
    assert_eq!(waits[31..36], [800, 100, 100, 100, 800]);
}

#[test]
fn each_patient_request_gets_longer_and_the_others_stay_quick() {
    let mut history = ConnectHistory::default();
    let attempt = |history: &mut ConnectHistory<u8>| {
        history.started(0, 100);
        let waits = (history.route_timeout(100), history.requested(0, 100));
        history.ended(0, Outcome::Failed, 0);
        history.request_timed_out();
        waits
    };
    let first = [(); 5].map(|()| attempt(&mut history));
    assert_eq!(first, [800, 1600, 3200, 6400, 6400].map(|wait| (800, wait)));
    history.replied(0);
    let waits = [(); 41].map(|()| attempt(&mut history).1);
    assert!(waits[..32].iter().all(|wait| *wait == 100));
    assert_eq!(waits[32..], [800, 100, 100, 100, 1600, 100, 100, 100, 3200]);
}

#[test]
fn only_the_first_probe_of_a_peer_that_was_just_heard_is_a_trial() {
    let mut probing = Probing::default();
    probing.probed(20_000, 10_001);
    assert!(!probing.is_on_trial(20_000));
    probing.probed(30_000, 10_000);
    probing.probed(30_500, 0);
    assert!(probing.is_on_trial(30_999) && !probing.is_on_trial(31_000));
    probing.heard(|| 30_999);
    assert_eq!(probing, Probing::Untried);
    probing.probed(40_000, 0);
    probing.heard(|| 41_000);
    probing.probed(50_000, 0);
    probing.heard(|| 50_000);
    assert_eq!(probing, Probing::Taken);
}

#[test]
fn a_probe_is_withheld_from_a_suspect_unless_it_never_speaks() {
    let (mut silent, mut speaking) = (Probing::withheld(1000), Probing::withheld(1000));
    assert!(silent.is_off() && !silent.allows_probe(5999) && silent.allows_probe(6000));
    silent.probed(6000, 250);
    assert!(silent.allows_probe(0) && silent.is_on_trial(6999));
    speaking.heard(|| 2000);
    assert!(!speaking.allows_probe(u64::MAX));
}

#[test]
fn the_log_has_a_bound_whatever_the_causes() {
    let mut history = ConnectHistory::default();
    let lines = (0..6000_u64).filter_map(|n| history.ended(100 * n, Outcome::Failed, n));
    assert_eq!(lines.count(), 10 + 49);
}

#[test]
fn the_third_connection_in_a_row_without_a_reply_is_flapping() {
    let mut history = ConnectHistory::default();
    let outcomes = [
        Outcome::Failed,
        Outcome::NoReply,
        Outcome::NoReply,
        Outcome::NoReply,
    ];
    let lines = outcomes.map(|outcome| history.ended(0, outcome, 0));
    assert_eq!(
        lines,
        [
            Some(LogLine::CannotConnect),
            Some(LogLine::Lost),
            None,
            Some(LogLine::Flapping)
        ]
    );
}

#[test]
fn dropped_calls_make_the_grant_grow() {
    let mut grant = Grant::new(128, 4);
    for _ in 0..25 {
        grant.call_arrived();
        grant.call_ended();
        grant.call_dropped();
    }
    assert_eq!((grant.unanswered(), grant.value(1000)), (0, 64));
}

#[test]
fn a_server_that_is_known_to_be_there_is_waited_for() {
    let wait_after = |outcome, delay| {
        let mut history = ConnectHistory::default();
        history.replied(0);
        history.ended(0, outcome, 0);
        history.heard(0, outcome == Outcome::Lost);
        assert_eq!(history.started(delay, 100), 100);
        let first = history.requested(delay, 100);
        history.ended(delay, Outcome::Failed, 0);
        (first, history.requested(9000, 100))
    };
    assert_eq!(wait_after(Outcome::Failed, 0), (6400, 100));
    assert_eq!(wait_after(Outcome::NoReply, 0), (6400, 100));
    assert_eq!(wait_after(Outcome::Lost, 499), (100, 100));
    assert_eq!(wait_after(Outcome::Lost, 500), (6400, 100));
}

#[test]
fn an_ignored_call_is_asked_for_ever_more_slowly() {
    let delays = [0, 8000, 60_000].map(|elapsed| resend_delay(elapsed, 1));
    assert_eq!(delays, [1000, 1000, 7500]);
    assert_eq!(resend_delay(0, 2000), 8000);
}

/// The time of the first failure that is an error for a call, if the connection fell silent at 0.
fn first_error(started: u64, timeout: u64) -> u64 {
    let mut outage = Outage::default();
    outage.fell_silent(0);
    assert_eq!(outage.waiting(started, started, timeout), None);
    let mut times = (started..1_000_000).step_by(1000);
    let found = times.find(|&now| {
        outage.failed(now, (), false);
        outage.waiting(now, started, timeout).is_some()
    });
    found.unwrap()
}

#[test]
fn silence_becomes_an_error_when_tcp_would_give_up() {
    assert_eq!(first_error(0, 180_000), 180_000);
    assert_eq!(first_error(100_000, 180_000), 280_000);
    assert_eq!(first_error(200_000, 180_000), 360_000);
    assert_eq!(first_error(500_000, 180_000), 500_000);
}

#[test]
fn time_spent_waiting_for_a_slow_server_does_not_count_as_silence() {
    let mut outage = Outage::default();
    outage.fell_silent(900_000);
    outage.waiting(900_000, 0, 180_000);
    outage.failed(905_000, (), false);
    assert_eq!(outage.waiting(905_000, 0, 180_000), None);
}

#[test]
fn an_error_is_due_to_each_call_that_was_waiting_and_to_no_other() {
    let mut outage = Outage::default();
    outage.fell_silent(0);
    outage.failed(5000, 'r', true);
    assert_eq!(outage.waiting(5000, 0, 180_000), Some('r'));
    assert_eq!(outage.waiting(6000, 5000, 180_000), Some('r'));
    assert_eq!(outage.waiting(5001, 5001, 180_000), None);
    assert_eq!(outage.waiting(6001, 0, 180_000), None);
    outage.failed(7000, 'n', false);
    assert_eq!(outage.waiting(7000, 0, 180_000), Some('n'));
    outage.forget_failure();
    assert_eq!(outage.waiting(7000, 0, 180_000), None);
}

#[test]
fn pools_are_trimmed_after_a_burst_and_not_under_a_steady_load() {
    let (mut usage, mut now) = (PeakUsage::default(), 0);
    let verdicts = [100, 50, 100, 49, 49, 1, 1, 0, 0].map(|peak| {
        usage.note(peak);
        now += PeakUsage::PERIOD;
        assert_eq!(usage.review(now - PeakUsage::PERIOD / 2), None);
        u8::from(usage.review(now).unwrap())
    });
    assert_eq!(verdicts, [0, 0, 0, 1, 0, 1, 0, 1, 0]);
    assert!(!usage.is_pending());
    usage.note(1);
    assert!(usage.is_pending() && usage.review(now + PeakUsage::PERIOD - 100).is_some());
}
