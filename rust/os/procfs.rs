// SPDX-License-Identifier: GPL-2.0

//! Wraps `proc_create_data` and `proc_create_seq_private`: files under `/proc`.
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
    /// Whether that is the host's.
    pub(crate) is_on_host: bool,
    /// Whether it is the host's network administrator, who may see every namespace.
    pub(crate) sees_all: bool,
}

impl Reader {
    /// # Safety
    ///
    /// `file` is open, and the current task is reading it.
    unsafe fn of(file: *mut bindings::seq_file) -> Self {
        let net = Net::current();
        Self {
            netns: net.inode(),
            is_on_host: net.is_host(),
            // SAFETY: The `seq_file` is open.
            sees_all: net.is_host() && unsafe { bindings::rpcrdma_opened_by_net_admin(file) },
        }
    }
}

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    Root = 0o400,
    Anyone = 0o444,
}

/// The contents of a [`File`] that can be long, and is therefore read a line at a time.
///
/// Each line has a key, and nothing is held between two calls. So a line that exists all through a
/// reading is read exactly once.
pub(crate) trait Lines: Send + Sync + 'static {
    /// The lowest key that is not below `from`.
    fn seek(&self, reader: &Reader, from: u64) -> Option<u64>;

    /// Writes a line with its newline, unless it has gone or is not for this reader.
    fn write_line(&self, reader: &Reader, key: u64, output: &Output<'_>);
}

/// The contents of a short [`File`], which only root may read.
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
        // SAFETY: This is a read of the file.
        let reader = unsafe { Reader::of(raw) };
        // SAFETY: `raw` is the argument of this `show` callback, which outlasts the `Output`.
        contents.show(&reader, &unsafe { Output::from_raw(raw) });
        0
    }
}

/// The `seq_operations`. Each requires that `seq_file` calls it, for an entry that
/// [`File::of_lines`] made. A position is a key, and a line's token is its key plus one.
#[expect(
    clippy::missing_safety_doc,
    reason = "the requirement is stated on the block"
)]
impl<T: Lines> File<T> {
    const LINES: bindings::seq_operations = bindings::seq_operations {
        start: Some(Self::start),
        next: Some(Self::next),
        stop: Some(Self::stop),
        show: Some(Self::show_line),
    };

    pub(crate) fn of_lines(
        directory: &Arc<Directory>,
        name: &CStr,
        readers: Readers,
        contents: Arc<T>,
    ) -> Result<Self> {
        let (name, parent) = (name.as_char_ptr(), directory.0 .0.as_ptr());
        let (operations, data) = (const { &Self::LINES }, Arc::as_ptr(&contents).cast_mut());
        // SAFETY: The name is copied, and the operations are static and expect a `T`. The result
        // keeps the directory and the data until it has removed the entry.
        let raw = unsafe {
            bindings::proc_create_seq_private(
                name,
                readers as u16,
                parent,
                operations,
                0,
                data.cast(),
            )
        };
        // INVARIANT: The entry is new, and its directory outlasts it.
        Ok(Self {
            _entry: Entry(NonNull::new(raw).ok_or(ENOMEM)?),
            _directory: directory.clone(),
            _contents: contents,
        })
    }

    unsafe extern "C" fn start(
        raw: *mut bindings::seq_file,
        position: *mut bindings::loff_t,
    ) -> *mut c_void {
        // SAFETY: The entry's data is a `T`, which lives while a read is running. The position is
        // ours meanwhile.
        unsafe {
            let contents = &*bindings::rpcrdma_seq_data(raw).cast::<T>();
            let Some(key) = contents.seek(&Reader::of(raw), *position as u64) else {
                return ptr::null_mut();
            };
            *position = key as bindings::loff_t;
            ptr::without_provenance_mut(key as usize + 1)
        }
    }

    unsafe extern "C" fn next(
        raw: *mut bindings::seq_file,
        token: *mut c_void,
        position: *mut bindings::loff_t,
    ) -> *mut c_void {
        // SAFETY: `seq_file` calls this with the same file and position as it would `start`.
        unsafe {
            *position = token.addr() as bindings::loff_t;
            Self::start(raw, position)
        }
    }

    unsafe extern "C" fn stop(_: *mut bindings::seq_file, _: *mut c_void) {}

    unsafe extern "C" fn show_line(raw: *mut bindings::seq_file, token: *mut c_void) -> c_int {
        // SAFETY: The entry's data is a `T`, which lives while a read is running. `raw` is the
        // argument of this `show` callback, which outlasts the `Output`.
        unsafe {
            let contents = &*bindings::rpcrdma_seq_data(raw).cast::<T>();
            let key = token.addr() as u64 - 1;
            contents.write_line(&Reader::of(raw), key, &Output::from_raw(raw));
        }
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
