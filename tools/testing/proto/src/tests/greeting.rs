// SPDX-License-Identifier: GPL-2.0

//! Asking a server who it is, and comparing the answers.

use crate::proto::{
    nfs::{has_one_result, Procedure},
    rails::greeting::{write_call, Identity, Mismatch, Reference},
    xdr::Writer,
};
use proptest::{collection::vec, prelude::*};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn opaque(bytes: &[u8]) -> Vec<u8> {
    let pad = vec![0; bytes.len().next_multiple_of(4) - bytes.len()];
    [&words(&[bytes.len() as u32]), bytes, &pad].concat()
}

/// The minor ID, the major ID and the scope.
type Name = (u8, Vec<u8>, Vec<u8>);

/// An EXCHANGE_ID4resok (RFC 8881, 18.35.2), less its last field.
fn reply(client_id: u32, (minor, major, scope): &Name) -> Vec<u8> {
    let rpc = [client_id, 1, 0, 0, 0, 0];
    let compound = [0, 0, 1, 42, 0];
    let result = [client_id, client_id, 1, 0x10001, 0, 0, (*minor).into()];
    [
        words(&rpc),
        words(&compound),
        words(&result),
        opaque(major),
        opaque(scope),
    ]
    .concat()
}

fn name() -> impl Strategy<Value = Name> {
    (0..2_u8, vec(0..2_u8, 0..3), vec(0..2_u8, 0..3))
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn two_addresses_match_just_if_owner_and_scope_do(ours in name(), theirs in name(), ids: [u32; 2]) {
        let mut reference = Reference::default();
        prop_assert!(reference.learn(Identity::read(&reply(ids[0], &ours))));
        let expected = if ours == theirs { Ok(()) } else { Err(Mismatch::OtherServer) };
        prop_assert_eq!(reference.compare(Identity::read(&reply(ids[1], &theirs))), expected);
    }

    #[test]
    fn an_error_or_a_short_reply_names_nobody(name in name(), cut in 0..80_usize) {
        let good = reply(7, &name);
        prop_assert_eq!(Identity::read(&good[..cut]), Identity::Anonymous);
        // Denied, not accepted, the COMPOUND's status, its count, the operation, its status, and
        // state protection that was not asked for.
        for word in [2, 5, 6, 8, 9, 10, 15] {
            let mut bad = good.clone();
            bad[4 * word + 3] += 1;
            prop_assert_eq!(Identity::read(&bad), Identity::Anonymous);
        }
    }
}

#[test]
fn the_call_is_one_exchange_id() {
    let mut call = [0; 200];
    let mut writer = Writer::new(&mut call);
    write_call(7, &mut writer).unwrap();
    let len = writer.len();
    assert!(has_one_result(&call[..len]));
    let arguments = [
        words(&[0, 1, 1, 42, 0, 0]),
        opaque(b"rpcrdma rail"),
        words(&[0; 3]),
    ]
    .concat();
    assert_eq!(call[..32], words(&[7, 0, 2, 100_003, 4, 1, 1, 20]));
    assert_eq!(call[60..len], arguments);
    assert!(write_call(7, &mut Writer::new(&mut call[..len - 1])).is_err());
}

#[test]
fn only_the_mounts_address_says_who_the_server_is() {
    let (mut reference, [old, new]) = (Reference::default(), [1, 2].map(Identity::Named));
    assert!(!reference.is_known());
    assert_eq!(reference.compare(old), Err(Mismatch::Unproven));
    assert!(reference.learn(Identity::Anonymous) && reference.is_known());
    assert_eq!(
        reference.compare(Identity::Anonymous),
        Err(Mismatch::Unproven)
    );
    assert!(reference.learn(old) && !reference.learn(old) && !reference.learn(Identity::Anonymous));
    assert_eq!(reference.compare(old), Ok(()));
    assert!(reference.learn(new));
    assert_eq!(reference.compare(old), Err(Mismatch::OtherServer));
}

#[test]
fn a_client_id_is_unconfirmed_until_nfs_goes_on_to_another_call() {
    let names = [
        "EXCHANGE_ID",
        "NULL",
        "",
        "CREATE_SESSION",
        "RECLAIM_COMPLETE",
    ];
    let told = names.map(|name| Procedure(name.as_bytes()).is_getting_client_id());
    assert_eq!(told, [Some(true), None, None, Some(true), Some(false)]);
}
