// SPDX-License-Identifier: GPL-2.0

//! Integer settings and counters under `/proc/sys`.

use super::{
    bindings,
    log,
    Text, //
};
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

    /// # Safety
    ///
    /// Only the sysctl core calls this, for an entry that [`Table::register`] made for a setting.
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

/// A per-CPU event counter. Any write to its file zeroes it.
#[pin_data(PinnedDrop)]
pub(crate) struct Counter {
    #[pin]
    raw: Opaque<bindings::percpu_counter>,
    name: &'static CStr,
}

// SAFETY: A `percpu_counter` does its own locking.
unsafe impl Send for Counter {}
// SAFETY: As above.
unsafe impl Sync for Counter {}

impl Counter {
    pub(crate) fn new(name: &'static CStr) -> Result<Arc<Self>> {
        let counter = try_pin_init!(Self {
            raw <- Opaque::try_ffi_init(|raw| {
                // SAFETY: `raw` is ours to initialize, and pinned.
                to_result(unsafe { bindings::rpcrdma_counter_init(raw) })
            }),
            name,
        });
        Arc::pin_init(counter, GFP_KERNEL)
    }

    pub(crate) fn increment(&self) {
        // SAFETY: The counter is initialized.
        unsafe { bindings::rpcrdma_counter_add(self.raw.get(), 1) };
    }

    /// # Safety
    ///
    /// Only the sysctl core calls this, for an entry that [`Table::register`] made for a counter.
    unsafe extern "C" fn handle(
        entry: *const bindings::ctl_table,
        write: c_int,
        buffer: *mut c_void,
        len: *mut usize,
        position: *mut bindings::loff_t,
    ) -> c_int {
        // SAFETY: The entry is valid during the call.
        let mut entry = unsafe { *entry };
        let counter = entry.data.cast();
        if write != 0 {
            // SAFETY: The table keeps the counter alive.
            unsafe { bindings::rpcrdma_counter_set(counter, 0) };
            return 0;
        }
        // SAFETY: As above.
        let mut sum = unsafe { bindings::rpcrdma_counter_sum(counter) } as c_ulong;
        entry.data = (&raw mut sum).cast();
        entry.maxlen = size_of_val(&sum) as c_int;
        // SAFETY: The arguments are the core's, and our copy describes an `unsigned long`.
        unsafe { bindings::proc_doulongvec_minmax(&entry, 0, buffer, len, position) }
    }
}

#[pinned_drop]
impl PinnedDrop for Counter {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The counter is initialized.
        unsafe { bindings::rpcrdma_counter_destroy(self.raw.get()) };
    }
}

/// Files in one directory of `/proc/sys`, removed on drop.
pub(crate) struct Table {
    header: *mut bindings::ctl_table_header,
    _entries: KVec<bindings::ctl_table>,
    _counters: KVec<Arc<Counter>>,
}

// SAFETY: The table can be unregistered from any thread.
unsafe impl Send for Table {}
// SAFETY: A shared table offers nothing.
unsafe impl Sync for Table {}

impl Table {
    pub(crate) fn register(
        directory: &CStr,
        settings: impl Iterator<Item = &'static Setting>,
        counters: &[&Arc<Counter>],
    ) -> Result<Self> {
        let entry = |name: &'static CStr, data: *mut c_void| bindings::ctl_table {
            procname: name.as_char_ptr(),
            data,
            maxlen: size_of::<c_int>() as c_int,
            mode: 0o644,
            proc_handler: Some(Counter::handle),
            poll: ptr::null_mut(),
            extra1: ptr::null_mut(),
            extra2: ptr::null_mut(),
        };
        let mut entries = KVec::new();
        let mut kept = KVec::with_capacity(counters.len(), GFP_KERNEL)?;
        for setting in settings {
            let entry = bindings::ctl_table {
                proc_handler: Some(Setting::handle),
                extra1: (&raw const setting.min).cast_mut().cast(),
                extra2: (&raw const setting.max).cast_mut().cast(),
                ..entry(setting.name, ptr::from_ref(setting).cast_mut().cast())
            };
            entries.push(entry, GFP_KERNEL)?;
        }
        for &counter in counters {
            entries.push(entry(counter.name, counter.raw.get().cast()), GFP_KERNEL)?;
            kept.push_within_capacity(counter.clone())?;
        }
        // SAFETY: The entries, and all they point to, live until `drop` has unregistered them.
        let header = unsafe {
            bindings::register_sysctl_sz(directory.as_char_ptr(), entries.as_ptr(), entries.len())
        };
        if header.is_null() {
            return Err(ENOMEM);
        }
        Ok(Self {
            header,
            _entries: entries,
            _counters: kept,
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: The header is registered. This waits for running handlers.
        unsafe { bindings::unregister_sysctl_table(self.header) };
    }
}
