// SPDX-License-Identifier: GPL-2.0

//! Wraps `register_sysctl` and `percpu_counter`: integer settings and counters under `/proc/sys`.
//!
//! # Examples
//!
//! ```ignore
//! static DEPTH: Setting = Setting::new(c"depth", 128, 4..=16384);
//!
//! let table = Table::settings(c"sunrpc/example", [&DEPTH].into_iter())?;
//! let depth = DEPTH.get();
//! ```

use super::{
    bindings,
    log,
    net::Net,
    Text, //
};
use crate::proto::Millis;
use core::{
    ops::RangeInclusive,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

/// An integer that the administrator can set within a range.
#[repr(C)]
pub(crate) struct Setting {
    /// First, so that a table entry's data pointer also leads to the whole setting.
    value: Atomic<i32>,
    min: i32,
    max: i32,
    name: &'static CStr,
}

impl Setting {
    pub(crate) const fn new(name: &'static CStr, default: i32, range: RangeInclusive<i32>) -> Self {
        Self {
            value: Atomic::new(default),
            min: *range.start(),
            max: *range.end(),
            name,
        }
    }

    /// The value, with a negative one read as zero.
    pub(crate) fn get(&self) -> usize {
        self.value.load(Relaxed).try_into().unwrap_or(0)
    }

    /// The value of a setting whose name ends in `_ms`.
    pub(crate) fn millis(&self) -> Millis {
        self.get() as Millis
    }

    /// # Safety
    ///
    /// Only the sysctl core calls this, for an entry that [`Table::settings`] made.
    unsafe extern "C" fn handle(
        entry: *const bindings::ctl_table,
        write: c_int,
        buffer: *mut c_void,
        len: *mut usize,
        position: *mut bindings::loff_t,
    ) -> c_int {
        // SAFETY: The arguments are the core's, and the entry describes an `int` with limits.
        let status = unsafe { bindings::proc_dointvec_minmax(entry, write, buffer, len, position) };
        if write != 0 && status == EINVAL.to_errno() {
            // SAFETY: The data pointer leads to a static setting.
            let Self { name, min, max, .. } = unsafe { &*(*entry).data.cast::<Self>() };
            log!(pr_warn, "{} takes a number from {min} to {max}", Text(name));
        }
        status
    }
}

/// A per-CPU event counter.
#[pin_data(PinnedDrop)]
pub(crate) struct Counter {
    #[pin]
    raw: Opaque<bindings::percpu_counter>,
}

// SAFETY: A `percpu_counter` does its own locking.
unsafe impl Send for Counter {}
// SAFETY: A `percpu_counter` may be changed and read on several threads at once.
unsafe impl Sync for Counter {}

impl Counter {
    pub(crate) fn new() -> Result<Pin<KBox<Self>>> {
        let counter = try_pin_init!(Self {
            raw <- Opaque::try_ffi_init(|raw| {
                // SAFETY: `raw` is ours to initialize, and pinned.
                to_result(unsafe { bindings::rpcrdma_counter_init(raw) })
            }),
        });
        KBox::pin_init(counter, GFP_KERNEL)
    }

    pub(crate) fn increment(&self) {
        // SAFETY: `new` initialized the counter, and it is pinned.
        unsafe { bindings::rpcrdma_counter_add(self.raw.get(), 1) };
    }

    fn sum(&self) -> c_ulong {
        // SAFETY: `new` initialized the counter, and it is pinned.
        unsafe { bindings::rpcrdma_counter_sum(self.raw.get()) as c_ulong }
    }

    fn zero(&self) {
        // SAFETY: `new` initialized the counter, and it is pinned.
        unsafe { bindings::rpcrdma_counter_set(self.raw.get(), 0) };
    }
}

#[pinned_drop]
impl PinnedDrop for Counter {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `new` initialized the counter, and it is pinned.
        unsafe { bindings::rpcrdma_counter_destroy(self.raw.get()) };
    }
}

/// Counters that each network namespace has for itself. Any write to a file zeroes its counter.
pub(crate) trait Counters: Send + Sync + 'static {
    const NAMES: &[&CStr];

    /// Calls `visit` with the counter of `NAMES[index]`, if the namespace has any.
    fn find(&self, net: &Net, index: usize, visit: impl FnOnce(&Counter));
}

/// # Safety
///
/// Only the sysctl core calls this, for an entry that [`Table::counters`] made for a `T`.
unsafe extern "C" fn handle_counter<T: Counters>(
    entry: *const bindings::ctl_table,
    write: c_int,
    buffer: *mut c_void,
    len: *mut usize,
    position: *mut bindings::loff_t,
) -> c_int {
    // SAFETY: The entry is valid during the call, and its table keeps the counters alive.
    let (mut entry, counters) = unsafe { (*entry, &*(*entry).data.cast::<T>()) };
    let net = Net::current();
    let index = entry.extra1.addr();
    let mut sum = 0;
    if write != 0 {
        counters.find(&net, index, Counter::zero);
        return 0;
    }
    counters.find(&net, index, |counter| sum = counter.sum());
    entry.data = (&raw mut sum).cast();
    entry.extra1 = ptr::null_mut();
    entry.maxlen = size_of_val(&sum) as c_int;
    // SAFETY: The arguments are the core's, and our copy describes an `unsigned long`.
    unsafe { bindings::proc_doulongvec_minmax(&entry, 0, buffer, len, position) }
}

/// Files in one directory of `/proc/sys`, removed on drop.
pub(crate) struct Table {
    header: *mut bindings::ctl_table_header,
    _entries: KVec<bindings::ctl_table>,
    _data: Option<Arc<dyn Send + Sync>>,
}

// SAFETY: The table can be unregistered from any thread.
unsafe impl Send for Table {}
// SAFETY: A shared table offers nothing.
unsafe impl Sync for Table {}

impl Table {
    fn entry<T>(name: &'static CStr, data: *const T) -> bindings::ctl_table {
        bindings::ctl_table {
            procname: name.as_char_ptr(),
            data: data.cast_mut().cast(),
            maxlen: size_of::<c_int>() as c_int,
            mode: 0o644,
            proc_handler: None,
            poll: ptr::null_mut(),
            extra1: ptr::null_mut(),
            extra2: ptr::null_mut(),
        }
    }

    pub(crate) fn settings(
        directory: &CStr,
        settings: impl Iterator<Item = &'static Setting>,
    ) -> Result<Self> {
        let entries = settings.map(|setting| bindings::ctl_table {
            proc_handler: Some(Setting::handle),
            extra1: (&raw const setting.min).cast_mut().cast(),
            extra2: (&raw const setting.max).cast_mut().cast(),
            ..Self::entry(setting.name, ptr::from_ref(setting))
        });
        // SAFETY: The settings are static, and are what their handler expects.
        unsafe { Self::register(directory, entries, None) }
    }

    pub(crate) fn counters<T: Counters>(directory: &CStr, counters: Arc<T>) -> Result<Self> {
        let data = Arc::as_ptr(&counters);
        let entries = (T::NAMES.iter().enumerate()).map(|(index, name)| bindings::ctl_table {
            proc_handler: Some(handle_counter::<T>),
            extra1: ptr::without_provenance_mut(index),
            ..Self::entry(name, data)
        });
        // SAFETY: The entries point into `counters`, which is what their handler expects.
        unsafe { Self::register(directory, entries, Some(counters)) }
    }

    /// # Safety
    ///
    /// Each entry suits its handler, and points only to what is static or is kept by `data`.
    unsafe fn register(
        directory: &CStr,
        from: impl Iterator<Item = bindings::ctl_table>,
        data: Option<Arc<dyn Send + Sync>>,
    ) -> Result<Self> {
        let mut entries = KVec::new();
        for entry in from {
            entries.push(entry, GFP_KERNEL)?;
        }
        // SAFETY: The entries, and all they point to, live until `drop` has unregistered them.
        let header = unsafe {
            bindings::register_sysctl_sz(
                directory.as_char_ptr(),
                entries.as_mut_ptr(),
                entries.len(),
            )
        };
        if header.is_null() {
            return Err(ENOMEM);
        }
        Ok(Self {
            header,
            _entries: entries,
            _data: data,
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: The header is registered. This waits for running handlers.
        unsafe { bindings::unregister_sysctl_table(self.header) };
    }
}

/// Waits while whoever has loaded the module says that the settings are yet to be applied.
///
/// sunrpc offers a transport as soon as it is registered, so a mount could otherwise overtake that.
pub(crate) fn wait_until_applied() {
    const PATIENCE: u64 = 30_000;
    let deadline = super::now() + PATIENCE;
    // SAFETY: This only reads the module's parameter.
    while unsafe { bindings::rpcrdma_is_configuring() } {
        if super::now() >= deadline {
            // SAFETY: This only writes it.
            unsafe { bindings::rpcrdma_end_configuring() };
        }
        super::sleep(10);
    }
}
