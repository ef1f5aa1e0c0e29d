// SPDX-License-Identifier: GPL-2.0

//! Wraps `memalloc_flags_save`, `kmalloc` and `kmem_cache`: allocation scopes, and byte buffers
//! with a fixed address.
//!
//! # Examples
//!
//! ```ignore
//! let _scope = Scope::no_io();
//! let cache = Cache::new(c"example", 5120)?;
//! let mut buffer = cache.allocate(5120, NumaNode::ANY)?;
//! buffer[..2].copy_from_slice(b"hi");
//! ```

use super::bindings;
use core::{
    ops::{
        Deref,
        DerefMut, //
    },
    ptr::NonNull,
    slice, //
};
use kernel::{
    prelude::*,
    types::NotThreadSafe, //
};

/// Where memory should be allocated.
///
/// # Invariants
///
/// The number is that of a possible node, or `NUMA_NO_NODE`.
#[derive(Clone, Copy)]
pub(crate) struct NumaNode(c_int);

impl NumaNode {
    // INVARIANT: This is `NUMA_NO_NODE`.
    pub(crate) const ANY: Self = Self(bindings::RPCRDMA_NO_NODE);

    /// # Safety
    ///
    /// `node` is a possible node, or `NUMA_NO_NODE`.
    pub(crate) unsafe fn from_raw(node: c_int) -> Self {
        // INVARIANT: By the safety requirements.
        Self(node)
    }

    pub(super) fn as_raw(self) -> c_int {
        self.0
    }

    /// How many processors are on the node, or in the machine if it has none or is no one node.
    pub(crate) fn nearby_cpus(self) -> u32 {
        // SAFETY: By the type invariant, any number but `NUMA_NO_NODE` is a possible node's.
        let own = (self.0 != Self::ANY.0).then(|| unsafe { bindings::rpcrdma_node_cpus(self.0) });
        match own {
            Some(count @ 1..) => count,
            // SAFETY: `num_online_cpus` has no requirements.
            _ => unsafe { bindings::rpcrdma_online_cpus() },
        }
    }
}

/// The machine's memory, in bytes.
pub(crate) fn total() -> usize {
    // SAFETY: `totalram_pages` has no requirements.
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
/// `start` is a slab object of at least `len` initialized bytes, which the buffer owns.
pub(crate) struct SlabBuffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: The buffer owns plain bytes, which can be freed on any thread.
unsafe impl Send for SlabBuffer {}

impl SlabBuffer {
    const GFP: bindings::gfp_t = bindings::RPCRDMA_GFP_TRY | bindings::RPCRDMA_GFP_ZERO;

    /// Fails early under memory pressure, so the caller must be able to try again later.
    pub(crate) fn new(len: usize) -> Result<Self> {
        Self::on_node(len, NumaNode::ANY)
    }

    fn on_node(len: usize, node: NumaNode) -> Result<Self> {
        // SAFETY: By its type invariant, the node is one that the allocator takes.
        let start = unsafe { bindings::rpcrdma_kmalloc_node(len, Self::GFP, node.0) };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        // INVARIANT: The object is new, and has `len` zeroed bytes.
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

impl Deref for SlabBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariant, we own `len` initialized bytes, and `self` is borrowed.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for SlabBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariant, we own `len` initialized bytes, and `self` is borrowed
        // mutably.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for SlabBuffer {
    fn drop(&mut self) {
        // SAFETY: We own the object, and `kfree` takes one from any cache.
        unsafe { bindings::kfree(self.start().cast()) };
    }
}

/// A slab cache for [`SlabBuffer`]s of one size that `kmalloc` would round up wastefully.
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
// SAFETY: `kmem_cache_alloc` may be called on several threads at once.
unsafe impl Sync for Cache {}

impl Cache {
    pub(crate) fn new(name: &'static CStr, size: u32) -> Result<Self> {
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::rpcrdma_cache_create(name.as_char_ptr(), size) };
        // INVARIANT: The cache was just made for objects of `size` bytes.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            size: size as usize,
        })
    }

    /// Like [`SlabBuffer::new`], from this cache if `len` is its size.
    pub(crate) fn allocate(&self, len: usize, node: NumaNode) -> Result<SlabBuffer> {
        if len != self.size {
            return SlabBuffer::on_node(len, node);
        }
        // SAFETY: By the type invariants, the cache is valid and the node is one that it takes.
        let start =
            unsafe { bindings::rpcrdma_cache_alloc(self.raw.as_ptr(), SlabBuffer::GFP, node.0) };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        // INVARIANT: The object is new, and has `size` zeroed bytes, which is `len`.
        Ok(SlabBuffer { start, len })
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: We own the cache. If objects remain, the kernel warns and keeps it.
        unsafe { bindings::kmem_cache_destroy(self.raw.as_ptr()) };
    }
}
