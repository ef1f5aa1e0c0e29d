// SPDX-License-Identifier: GPL-2.0

//! What the transport reads of NFS messages.

use crate::proto::{
    header::Message,
    nfs::{has_one_result, has_session, is_still_in_progress, Procedure},
    read_plan::{CallLayout, ReadPlan},
};
use proptest::{collection::vec, prelude::*};

const AUTH_NONE: &[u32] = &[0, 0];
const SEQUENCE: &[u32] = &[53, 1, 2, 3, 4, 5, 6, 7, 0];
const PUTFH: &[u32] = &[22, 5, 25, 25];
const READ: &[u32] = &[25, 0, 0, 0, 0, 0, 0, 100];
const WRITE: &[u32] = &[38, 0, 0, 0, 0, 0, 0, 0, 4096];
const GETATTR: &[u32] = &[9, 0];

fn bytes(parts: &[&[u32]]) -> Vec<u8> {
    let words = parts.concat();
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn compound(credential: &[u32], operations: &[&[u32]]) -> Vec<u8> {
    let (start, count) = ([7, 0, 2, 100_003, 4, 1], operations.len() as u32);
    bytes(&[
        &start,
        credential,
        AUTH_NONE,
        &[0, 1, count],
        &operations.concat(),
    ])
}

#[test]
fn only_a_call_that_cannot_have_two_large_results_has_one() {
    let has_one = |operations: &[&[u32]]| has_one_result(&compound(AUTH_NONE, operations));
    assert!(has_one(&[SEQUENCE, PUTFH, READ]));
    assert!(has_one(&[PUTFH, GETATTR]));
    assert!(has_one(&[SEQUENCE, PUTFH, WRITE, GETATTR]));
    assert!(!has_one(&[PUTFH, READ, READ]));
    assert!(!has_one(&[SEQUENCE, PUTFH, GETATTR, READ]));
    assert!(!has_one(&[PUTFH, WRITE, READ, READ]));
    // The first word after the operation stands in for a PUTFH that a walk must not find.
    assert!(!has_one(&[&[38], PUTFH, READ]));
    assert!(!has_one(&[PUTFH, PUTFH, PUTFH, READ, READ]));
    assert!(has_one_result(&bytes(&[&[7, 0, 2, 100_003, 3]])));
    assert!(!has_one_result(&bytes(&[&[7, 0, 2, 100_005, 3]])));
}

#[test]
fn a_wrapped_call_is_not_taken_at_its_word() {
    let has_one =
        |service| has_one_result(&compound(&[6, 20, 1, 0, 9, service, 0], &[PUTFH, READ]));
    assert_eq!([1, 2, 3].map(has_one), [true, false, false]);
}

#[test]
fn a_session_shows_in_the_first_operation() {
    let has = |credential, operations: &[&[u32]]| {
        let call = compound(credential, operations);
        has_session(|at| Some(u32::from_be_bytes(*call.get(at..)?.first_chunk()?)))
    };
    assert!(has(AUTH_NONE, &[SEQUENCE, PUTFH, WRITE]));
    assert!(has(&[1, 5, 53, 53], &[SEQUENCE]));
    assert!(!has(AUTH_NONE, &[PUTFH, WRITE]));
    assert!(!has(&[1, u32::MAX], &[SEQUENCE]));
}

#[test]
fn only_a_delay_of_sequence_itself_means_in_progress() {
    let is =
        |results: &[u32]| is_still_in_progress(&bytes(&[&[7, 1, 0], AUTH_NONE, &[0], results]));
    assert!(is(&[10_008, 0, 1, 53, 10_008]));
    assert!(is(&[24, 9, 10_008, 0, 1, 53, 10_008]));
    assert!(!is(&[10_008, 0, 3, 53, 0]));
    assert!(!is(&[10_052, 0, 1, 53, 10_052]));
    assert!(!is(&[10_008, 0, 1, 1, 0o644]));
}

#[test]
fn procedures_are_known_by_their_whole_names() {
    let all = [&b"WRITE"[..], b"READLINK", b"READ"].map(Procedure);
    assert_eq!(all.map(Procedure::is_cached), [true, false, false]);
    assert_eq!(all.map(Procedure::is_unbounded), [false, true, false]);
}

#[test]
fn no_more_than_a_page_lies_in_front_of_a_sink() {
    let layout = |position: u32| {
        let header = [7, 1, 1, 0, 1, position, 9, 8, 0, 0, 0, 0, 0, 7];
        let call = bytes(&[&header, &vec![0; position as usize / 4 - 1]]);
        ReadPlan::new(&Message::parse(&call).unwrap().body, 1 << 20)
            .unwrap()
            .unwrap()
            .layout
    };
    assert_eq!(
        layout(4096),
        CallLayout::Split {
            position: 4096,
            len: 8
        }
    );
    assert_eq!(layout(4100), CallLayout::Flat { len: 4108 });
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn two_reads_are_never_one_result(before in vec(0..4_usize, 0..5), cut in 0..300_usize) {
        let before = before.iter().map(|index| [SEQUENCE, PUTFH, WRITE, GETATTR][*index]);
        let call = compound(AUTH_NONE, &before.chain([READ, READ]).collect::<Vec<_>>());
        prop_assert!(!has_one_result(&call[..cut.min(call.len())]));
    }
}
