// SPDX-License-Identifier: GPL-2.0

//! Module-wide state for callbacks that carry no context pointer, as an RCU-protected pointer.
//!
//! # Examples
//!
//! ```ignore
//! static STATE: Global<State> = Global::new();
//!
//! let published = STATE.publish(state)?; // When the module loads.
//! let state = STATE.get()?;              // In a callback.
//! drop(published);                       // From here on `get` fails.
//! ```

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
        Arc,
        ArcBorrow, //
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
        // INVARIANT: The pointer is null.
        Self(Atomic::new(ptr::null_mut()), PhantomData)
    }

    /// Makes `value` available until the result is dropped.
    pub(crate) fn publish(&'static self, value: Arc<T>) -> Result<Published<T>> {
        let raw = Arc::as_ptr(&value).cast_mut().cast();
        // INVARIANT: The result keeps `value` until its `drop` has waited for a grace period.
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
        // SAFETY: The pointer is an `Arc<T>`'s. By the type invariant, that reference lasts as long
        // as this read-side section.
        Ok(unsafe { ArcBorrow::<T>::from_raw(value.cast()) }.into())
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
