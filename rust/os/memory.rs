// SPDX-License-Identifier: GPL-2.0

//! Allocation scopes, and byte buffers with a fixed address.

use super::bindings;
use core::{
    mem,
    ops::{
        Deref,
        DerefMut, //
    },
    ptr::NonNull,
    slice, //
};
use kernel::{
    alloc::Flags,
    prelude::*,
    types::NotThreadSafe, //
};

/// Starts no I/O, and gives up early under memory pressure.
///
/// An allocation that insisted could hold up the very replies that would free memory.
// SAFETY: `Flags` has one field, a `gfp_t`, and no way to name `__GFP_NORETRY`.
pub(crate) const GFP_TRY: Flags = unsafe { mem::transmute(bindings::RPCRDMA_GFP_TRY) };

/// The machine's memory, in bytes.
pub(crate) fn total() -> usize {
    // SAFETY: There are no requirements.
    unsafe { bindings::rpcrdma_total_pages() }.saturating_mul(kernel::page::PAGE_SIZE)
}

/// Changes how this task's allocations behave, until dropped.
pub(crate) struct Scope(c_uint, NotThreadSafe);

impl Scope {
    /// Allocations start no I/O, which might need the very connection they are for.
    pub(crate) fn no_io() -> Self {
        Self::enter(bindings::RPCRDMA_PF_NOIO)
    }

    /// Allocations may use the emergency reserves, as befits the path to a swap file.
    pub(crate) fn reserves() -> Self {
        Self::enter(bindings::RPCRDMA_PF_RESERVES)
    }

    fn enter(flags: c_uint) -> Self {
        // SAFETY: This changes only the current task's flags.
        let added = unsafe { bindings::rpcrdma_memalloc_save(flags) };
        Self(added, NotThreadSafe)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: This is the task that entered the scope.
        unsafe { bindings::rpcrdma_memalloc_restore(self.0) };
    }
}

/// Bytes that do not move when their owner does.
///
/// # Safety
///
/// `as_mut` always returns the same slab memory, which stays allocated until the value is dropped.
pub(crate) unsafe trait StableBytes: AsMut<[u8]> + AsRef<[u8]> {}

/// Zero-initialized slab memory, fit for DMA.
///
/// # Invariants
///
/// `start` is a slab object of at least `len` initialized bytes, which the block owns.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: A block owns plain bytes.
unsafe impl Send for Block {}

impl Block {
    const GFP: bindings::gfp_t = bindings::RPCRDMA_GFP_TRY | bindings::RPCRDMA_GFP_ZERO;

    /// Allocates without insisting: under memory pressure this fails, and the caller waits.
    pub(crate) fn new(len: usize) -> Result<Self> {
        // SAFETY: There are no requirements.
        let start = unsafe { bindings::rpcrdma_kmalloc(len, Self::GFP) };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        Ok(Self { start, len })
    }

    /// The first byte, without a claim on the contents.
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The size, without a claim on the contents.
    pub(crate) fn size(&self) -> usize {
        self.len
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: We own the object, and `kfree` takes one from any cache.
        unsafe { bindings::kfree(self.start().cast()) };
    }
}

/// A slab cache for [`Block`]s of one size that `kmalloc` would round up wastefully.
///
/// # Invariants
///
/// `raw` is a cache of objects of `size` bytes.
pub(crate) struct Cache {
    raw: NonNull<bindings::kmem_cache>,
    size: usize,
}

// SAFETY: The slab allocator does its own locking.
unsafe impl Send for Cache {}
// SAFETY: As above.
unsafe impl Sync for Cache {}

impl Cache {
    pub(crate) fn new(name: &'static CStr, size: u32) -> Result<Self> {
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::rpcrdma_cache_create(name.as_char_ptr(), size) };
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            size: size as usize,
        })
    }

    /// Like [`Block::new`], from this cache if `len` is its size.
    pub(crate) fn block(&self, len: usize) -> Result<Block> {
        if len != self.size {
            return Block::new(len);
        }
        // SAFETY: The cache is valid.
        let start = unsafe { bindings::rpcrdma_cache_alloc(self.raw.as_ptr(), Block::GFP) };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        Ok(Block { start, len })
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: We own the cache. If objects remain, the kernel warns and keeps it.
        unsafe { bindings::kmem_cache_destroy(self.raw.as_ptr()) };
    }
}
