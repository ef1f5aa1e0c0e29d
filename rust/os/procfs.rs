// SPDX-License-Identifier: GPL-2.0

//! Wraps `proc_create_single_data`: a read-only file in a directory of its own under `/proc`.
//!
//! # Examples
//!
//! ```ignore
//! impl Show for Greeting {
//!     fn show(&self, _netns: Option<u32>, output: &Output<'_>) {
//!         writeln!(output, "hello");
//!     }
//! }
//!
//! let file = File::create(c"fs/example", c"greeting", greeting)?;
//! ```

use super::{
    bindings,
    net::Net, //
};
use core::{
    fmt,
    ptr, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    sync::Arc, //
};

/// Text that is being read through a `seq_file`.
pub(crate) struct Output<'a>(&'a SeqFile);

impl Output<'_> {
    /// Wraps a C `seq_file`.
    ///
    /// # Safety
    ///
    /// `raw` is the argument of a `show` callback that outlasts the result.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::seq_file) -> Self {
        // SAFETY: A `show` callback has its `seq_file` to itself, and this one outlasts the result.
        Self(unsafe { SeqFile::from_raw(raw.cast()) })
    }

    /// Lets `write!` append. A `seq_file` that overflows is asked for again, so this cannot fail.
    pub(crate) fn write_fmt(&self, text: fmt::Arguments<'_>) {
        self.0.call_printf(text);
    }
}

/// The contents of a [`File`].
pub(crate) trait Show: Send + Sync + 'static {
    /// Writes what belongs to the network namespace with this inode number, or to any if none is
    /// given.
    fn show(&self, netns: Option<u32>, output: &Output<'_>);
}

/// A file that only root may read. Dropping it removes its directory.
///
/// It shows the reader's network namespace. The host's network administrator is shown them all.
pub(crate) struct File<T> {
    directory: *mut bindings::proc_dir_entry,
    contents: Arc<T>,
}

// SAFETY: The directory can be removed from any thread.
unsafe impl<T: Show> Send for File<T> {}
// SAFETY: A shared file offers nothing.
unsafe impl<T: Show> Sync for File<T> {}

impl<T: Show> File<T> {
    pub(crate) fn create(directory: &CStr, name: &CStr, contents: Arc<T>) -> Result<Self> {
        // SAFETY: The name is a C string, and is copied.
        let directory = unsafe { bindings::proc_mkdir(directory.as_char_ptr(), ptr::null_mut()) };
        if directory.is_null() {
            return Err(ENOMEM);
        }
        let file = Self {
            directory,
            contents,
        };
        let name = name.as_char_ptr();
        let data = Arc::as_ptr(&file.contents).cast_mut();
        // SAFETY: `file` keeps the data alive until it has removed the entry.
        let entry = unsafe {
            bindings::proc_create_single_data(name, 0o400, directory, Some(Self::show), data.cast())
        };
        if entry.is_null() {
            return Err(ENOMEM);
        }
        Ok(file)
    }

    /// # Safety
    ///
    /// Only procfs calls this, for the entry that [`File::create`] made.
    unsafe extern "C" fn show(raw: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: The private pointer is the entry's data, which lives while a read is running.
        let contents = unsafe {
            &*(*raw.cast::<kernel::bindings::seq_file>())
                .private
                .cast::<T>()
        };
        let net = Net::current();
        // SAFETY: The `seq_file` is open.
        let sees_all = net.is_host() && unsafe { bindings::rpcrdma_opened_by_net_admin(raw) };
        let netns = (!sees_all).then(|| net.inode());
        // SAFETY: `raw` is the argument of this `show` callback, which outlasts the `Output`.
        contents.show(netns, &unsafe { Output::from_raw(raw) });
        0
    }
}

impl<T> Drop for File<T> {
    fn drop(&mut self) {
        // SAFETY: We made the directory. This waits for running reads.
        unsafe { bindings::proc_remove(self.directory) };
    }
}
