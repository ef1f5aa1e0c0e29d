// SPDX-License-Identifier: GPL-2.0

//! Holds the `kernel` crate, and its stand-in, to what the module expects of either.

#![cfg(CONFIG_KUNIT = "y")]

use kernel::prelude::*;

#[kunit_tests(rpcrdma_kernel_crate)]
mod tests {
    use super::*;
    use core::fmt::Write;
    use kernel::{
        error::from_err_ptr,
        rbtree::{
            RBTree,
            RBTreeNode, //
        },
        str::{
            CString,
            Formatter, //
        },
        sync::{
            Arc,
            SetOnce, //
        }, //
    };

    fn is_last(witness: Arc<u8>) -> bool {
        Arc::into_unique_or_drop(witness).is_some()
    }

    #[test]
    fn tree_agrees_with_an_array_and_drops_its_values() -> Result {
        let witness = Arc::new(0, GFP_KERNEL)?;
        let mut tree = RBTree::new();
        let mut array = [None; 61];
        let mut seed = 1_u32;
        for step in 0..2000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let key = (seed >> 8) as usize % array.len();
            if seed >> 30 == 0 {
                assert_eq!(tree.remove(&key).map(|(step, _)| step), array[key].take());
            } else {
                let node = RBTreeNode::new(key, (step, witness.clone()), GFP_KERNEL)?;
                assert_eq!(
                    tree.insert(node).is_some(),
                    array[key].replace(step).is_some()
                );
            }
            assert_eq!(tree.get(&key).map(|(step, _)| *step), array[key]);
            assert_eq!(
                tree.cursor_lower_bound(&key)
                    .map(|found| *found.current().0),
                (key..array.len()).find(|at| array[*at].is_some())
            );
            assert!((tree.values().map(|(step, _)| step)).eq(array.iter().flatten()));
        }
        drop(tree);
        assert!(is_last(witness));
        Ok(())
    }

    #[test]
    fn vector_keeps_its_values_as_it_grows_and_drops_each_once() -> Result {
        let witness = Arc::new(0, GFP_KERNEL)?;
        let mut values = KVVec::new();
        for index in 0..1000 {
            values.push((index, witness.clone()), GFP_KERNEL)?;
        }
        assert_eq!(values.pop().map(|(index, _)| index), Some(999));
        values.truncate(500);
        assert!(values.iter().map(|(index, _)| *index).eq(0..500));
        assert!(values.reserve(usize::MAX, GFP_KERNEL).is_err());
        values.retain(|(index, _)| *index % 2 == 0);
        assert!(values.remove(250).is_err() && values.remove(1).is_ok());
        assert!((values.drain_all().take(3).map(|(index, _)| index)).eq([0, 4, 6]));
        assert!(values.is_empty() && values.capacity() >= 1000);
        values.push((0, witness.clone()), GFP_KERNEL)?;
        drop(values);
        assert!(is_last(witness));

        let mut one = KVec::with_capacity(1, GFP_KERNEL)?;
        assert!(one.push_within_capacity(1_u8).is_ok() && one.push_within_capacity(2).is_err());
        Ok(())
    }

    #[test]
    fn arc_aligns_its_value_and_drops_it_through_a_trait_object() -> Result {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code, reason = "it is only dropped")] Arc<u8>);

        let witness = Arc::new(0, GFP_KERNEL)?;
        let raw = Arc::new(Aligned(witness.clone()), GFP_KERNEL)?.into_raw();
        assert!(raw.is_aligned());
        // SAFETY: It has just come from `into_raw`.
        let aligned = unsafe { Arc::from_raw(raw) };
        drop(aligned as Arc<dyn Send + Sync>);
        assert!(is_last(witness));
        Ok(())
    }

    #[test]
    fn first_value_of_a_set_once_stays() {
        let once = SetOnce::new();
        assert!(once.as_ref().is_none());
        assert!(once.populate(1) && !once.populate(2));
        assert_eq!(once.as_ref(), Some(&1));
    }

    #[test]
    fn errors_pass_through_pointers() {
        assert!(from_err_ptr(ENOTCONN.to_ptr::<u8>()) == Err(ENOTCONN));
        assert!(from_err_ptr(core::ptr::null_mut::<u8>()).is_ok());
        assert_eq!(Error::from_errno(-4095).to_errno(), -4095);
    }

    #[test]
    fn text_is_cut_short_or_refused() -> Result {
        let mut room = [0; 4];
        assert!(write!(Formatter::new(&mut room), "{}", 123_456).is_err());
        assert_eq!(&room, b"1234");
        let long = CString::try_from_fmt(format_args!("{:100}", 1))?;
        assert_eq!(long.to_bytes().len(), 100);
        assert!(CString::try_from_fmt(format_args!("a{}b", '\0')).is_err());
        Ok(())
    }
}
