// SPDX-License-Identifier: GPL-2.0

//! Module-wide state for callbacks that carry no context pointer.

use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        rcu,
        Arc, //
    }, //
};

/// A static place for an [`Arc`] that is given up again when the module unloads.
///
/// # Invariants
///
/// The pointer is null, or a [`Published`] holds a reference to its `T` until an RCU grace period
/// after it has been cleared.
pub(crate) struct Global<T>(Atomic<*mut c_void>, PhantomData<Arc<T>>);

// SAFETY: A shared `Global` hands out only `Arc<T>`.
unsafe impl<T: Send + Sync> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()), PhantomData)
    }

    /// Makes `value` available until the result is dropped.
    pub(crate) fn publish(&'static self, value: Arc<T>) -> Result<Published<T>> {
        let raw = Arc::as_ptr(&value).cast_mut().cast();
        self.0
            .cmpxchg(ptr::null_mut(), raw, Release)
            .map_err(|_| EEXIST)?;
        Ok(Published {
            place: self,
            _value: value,
        })
    }

    pub(crate) fn get(&self) -> Result<Arc<T>> {
        let _rcu = rcu::read_lock();
        let value = self.0.load(Acquire);
        if value.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: By the invariant, the value lives while we are in the read-side section.
        let value = unsafe { super::borrow::<T>(value) };
        Ok(Arc::clone(&value))
    }
}

/// Keeps a value in a [`Global`].
pub(crate) struct Published<T: 'static> {
    place: &'static Global<T>,
    _value: Arc<T>,
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        self.place.0.store(ptr::null_mut(), Release);
        rcu::synchronize_rcu();
    }
}
