// SPDX-License-Identifier: GPL-2.0

//! Wraps `proc_create_data`: files under `/proc` that only root may open.
//!
//! # Examples
//!
//! ```ignore
//! impl Show for Greeting {
//!     fn show(&self, _reader: &Reader, output: &Output<'_>) {
//!         writeln!(output, "hello");
//!     }
//! }
//!
//! let directory = Directory::create(c"fs/example")?;
//! let file = File::read_only(&directory, c"greeting", greeting)?;
//! ```

use super::{
    bindings,
    memory::SlabBuffer,
    net::Net, //
};
use core::{
    fmt,
    mem,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    error::from_result,
    prelude::*,
    seq_file::SeqFile,
    sync::Arc, //
};

/// The most bytes in one write. A longer one gets `EMSGSIZE`.
const MAX_WRITE: usize = 32 << 10;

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

/// Who reads a file.
pub(crate) struct Reader {
    /// The inode number of the reader's network namespace.
    pub(crate) netns: u32,
    /// Whether it is the host's network administrator, who may see every namespace.
    pub(crate) sees_all: bool,
}

/// The contents of a [`File`].
pub(crate) trait Show: Send + Sync + 'static {
    fn show(&self, reader: &Reader, output: &Output<'_>);
}

/// The contents of a [`File`] that a network namespace's administrator may write to.
pub(crate) trait Store: Show {
    /// Takes one whole write. The writer's namespace, which has this inode number, lasts meanwhile.
    fn store(&self, netns: u32, bytes: &[u8]) -> Result;
}

/// # Invariants
///
/// The value owns the entry, and nothing else removes it or the directory that it is in.
struct Entry(NonNull<bindings::proc_dir_entry>);

// SAFETY: An entry can be removed on any thread.
unsafe impl Send for Entry {}
// SAFETY: A shared entry offers nothing.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the entry exists. This waits for running reads and writes.
        unsafe { bindings::proc_remove(self.0.as_ptr()) };
    }
}

/// Dropping the last reference removes it. Each of its files holds one.
pub(crate) struct Directory(Entry);

impl Directory {
    pub(crate) fn create(path: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The path is a C string, and is copied.
        let raw = unsafe { bindings::proc_mkdir(path.as_char_ptr(), ptr::null_mut()) };
        // INVARIANT: The entry is new, and in a directory of the kernel's own.
        Ok(Arc::new(
            Self(Entry(NonNull::new(raw).ok_or(ENOMEM)?)),
            GFP_KERNEL,
        )?)
    }
}

/// Dropping it removes it. The fields are dropped in this order.
pub(crate) struct File<T> {
    _entry: Entry,
    _directory: Arc<Directory>,
    _contents: Arc<T>,
}

impl<T: Show> File<T> {
    const READ_ONLY: bindings::proc_ops = bindings::proc_ops {
        proc_open: Some(Self::open),
        proc_read: Some(bindings::seq_read),
        proc_lseek: Some(bindings::seq_lseek),
        proc_release: Some(bindings::single_release),
        // SAFETY: The other operations are optional, and zero is no flag.
        ..unsafe { mem::zeroed() }
    };

    pub(crate) fn read_only(
        directory: &Arc<Directory>,
        name: &CStr,
        contents: Arc<T>,
    ) -> Result<Self> {
        // SAFETY: These operations expect a `T`.
        unsafe { Self::create(directory, name, 0o400, const { &Self::READ_ONLY }, contents) }
    }

    /// # Safety
    ///
    /// `operations` expect the entry's data to be a `T`.
    unsafe fn create(
        directory: &Arc<Directory>,
        name: &CStr,
        mode: u16,
        operations: &'static bindings::proc_ops,
        contents: Arc<T>,
    ) -> Result<Self> {
        let (name, parent) = (name.as_char_ptr(), directory.0 .0.as_ptr());
        let data = Arc::as_ptr(&contents).cast_mut().cast();
        // SAFETY: The name is copied. The result keeps the directory and the data until it has
        // removed the entry.
        let raw = unsafe { bindings::proc_create_data(name, mode, parent, operations, data) };
        // INVARIANT: The entry is new, and its directory outlasts it.
        Ok(Self {
            _entry: Entry(NonNull::new(raw).ok_or(ENOMEM)?),
            _directory: directory.clone(),
            _contents: contents,
        })
    }

    /// # Safety
    ///
    /// Only procfs calls this, for an entry that [`File::create`] made.
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: The file is being opened, and `show` expects the entry's data.
        unsafe {
            bindings::single_open(file, Some(Self::show), bindings::rpcrdma_inode_data(inode))
        }
    }

    /// # Safety
    ///
    /// Only `seq_read` calls this, for a file that [`File::open`] opened.
    unsafe extern "C" fn show(raw: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: The private pointer is the entry's data, which lives while a read is running.
        let contents = unsafe {
            &*(*raw.cast::<kernel::bindings::seq_file>())
                .private
                .cast::<T>()
        };
        let net = Net::current();
        let reader = Reader {
            netns: net.inode(),
            // SAFETY: The `seq_file` is open.
            sees_all: net.is_host() && unsafe { bindings::rpcrdma_opened_by_net_admin(raw) },
        };
        // SAFETY: `raw` is the argument of this `show` callback, which outlasts the `Output`.
        contents.show(&reader, &unsafe { Output::from_raw(raw) });
        0
    }
}

impl<T: Store> File<T> {
    const WRITABLE: bindings::proc_ops = bindings::proc_ops {
        proc_write: Some(Self::write),
        ..Self::READ_ONLY
    };

    pub(crate) fn writable(
        directory: &Arc<Directory>,
        name: &CStr,
        contents: Arc<T>,
    ) -> Result<Self> {
        // SAFETY: These operations expect a `T`.
        unsafe { Self::create(directory, name, 0o600, const { &Self::WRITABLE }, contents) }
    }

    /// # Safety
    ///
    /// Only procfs calls this, for an entry that [`File::writable`] made.
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        from: *const c_char,
        len: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        from_result(|| {
            let net = Net::current();
            // SAFETY: The file is open, and we hold a count of the namespace.
            if !unsafe { bindings::rpcrdma_may_administer(file, net.as_raw()) } {
                return Err(EPERM);
            }
            if len > MAX_WRITE {
                return Err(EMSGSIZE);
            }
            let bytes = SlabBuffer::new(len)?;
            // SAFETY: The buffer has `len` bytes, and the copy checks the user's pointer.
            if unsafe { bindings::rpcrdma_copy_from_user(bytes.start().cast(), from.cast(), len) }
                != 0
            {
                return Err(EFAULT);
            }
            // SAFETY: The entry's data is a `T`, which lives while a write is running.
            let contents = unsafe { &*bindings::rpcrdma_file_data(file).cast::<T>() };
            contents.store(net.inode(), &bytes)?;
            Ok(len as isize)
        })
    }
}
