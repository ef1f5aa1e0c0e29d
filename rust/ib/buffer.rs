// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_dma_map_single`: message buffers that stay mapped from one use to the next.
//!
//! # Examples
//!
//! ```ignore
//! let mut message = send_queue.buffer()?;
//! message.as_mut()[..4].copy_from_slice(b"ping");
//! message.truncate(4);
//! send_queue.submit_one(Op::Send(message, None))?; // It returns to its pool when that completes.
//! ```

use super::ProtectionDomain;
use crate::os::{
    bindings,
    compat::GFP_TRY,
    fifo::{
        Fifo,
        Node, //
    },
    memory::{
        Cache,
        SlabBuffer,
        StableBytes, //
    }, //
};
use core::mem::{
    self,
    ManuallyDrop, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    }, //
};

/// Memory, and its address as the device sees it.
pub(super) struct Mapped {
    memory: SlabBuffer,
    address: u64,
    /// Its place in its pool's list of mappings.
    index: usize,
}

/// The free buffers, or `None` once their pool is gone.
type FreeList = SpinLock<Option<Fifo<Mapped>>>;

/// A buffer that the device is not using. Dropping it, in process context, never sleeps.
///
/// It may outlive its [`BufferPool`], and is then plain memory.
pub(crate) struct Buffer {
    mapped: ManuallyDrop<Node<Mapped>>,
    free: Arc<FreeList>,
    /// How much of the memory is in use.
    len: usize,
}

impl Buffer {
    /// Ends the buffer after `len` bytes.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.mapped.memory[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.mapped.memory[..self.len]
    }
}

// SAFETY: The bytes are the start of a `SlabBuffer`, which the buffer owns until it is dropped.
unsafe impl StableBytes for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let mapped = unsafe { ManuallyDrop::take(&mut self.mapped) };
        if let Some(free) = &mut *self.free.lock() {
            free.push_front(mapped);
        }
    }
}

/// A supply of buffers of one size, for one direction, that grows with use.
///
/// The pool owns the mappings but not the memory, which its borrower may need for longer.
///
/// # Invariants
///
/// `mappings` has the address of every buffer, at its index. Buffers are freed only by
/// [`BufferPool::trim`], after the pool is gone, or together with it, by a queue that owns both and
/// whose queue pair has been destroyed.
pub(super) struct BufferPool {
    free: Arc<FreeList>,
    /// Free buffers that were taken from `free` together, to spare its lock.
    cached: Fifo<Mapped>,
    mappings: KVVec<Option<u64>>,
    size: usize,
    direction: c_int,
    cache: Arc<Cache>,
    pd: Arc<ProtectionDomain>,
}

impl BufferPool {
    pub(super) fn new(
        pd: Arc<ProtectionDomain>,
        cache: Arc<Cache>,
        size: usize,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        // INVARIANT: There are no buffers.
        Ok(Self {
            free: Arc::pin_init(new_spinlock!(Some(Fifo::default())), GFP_KERNEL)?,
            cached: Fifo::default(),
            mappings: KVVec::new(),
            size,
            direction: direction as c_int,
            cache,
            pd,
        })
    }

    #[inline]
    pub(super) fn take_mapped(&mut self) -> Result<Node<Mapped>> {
        if self.cached.is_empty() {
            if let Some(free) = &mut *self.free.lock() {
                mem::swap(free, &mut self.cached);
            }
        }
        self.cached.pop_front().map_or_else(|| self.grow(), Ok)
    }

    #[cold]
    fn grow(&mut self) -> Result<Node<Mapped>> {
        let vacant = self.mappings.iter().position(Option::is_none);
        let index = vacant.unwrap_or(self.mappings.len());
        if vacant.is_none() {
            self.mappings.push(None, GFP_TRY)?;
        }
        let memory = self.cache.allocate(self.size, self.pd.device.node)?;
        let mut mapped = Node::new(Mapped {
            memory,
            address: 0,
            index,
        })?;
        let device = self.pd.raw_device;
        let start = mapped.memory.start().cast();
        mapped.address =
            // SAFETY: `pd` keeps the device alive, and the memory is slab memory of this size.
            unsafe { bindings::rpcrdma_dma_map(device, start, self.size, self.direction) };
        // SAFETY: `pd` keeps the device alive.
        if unsafe { bindings::rpcrdma_dma_mapping_error(device, mapped.address) } != 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: The new buffer has its address at its index.
        self.mappings[index] = Some(mapped.address);
        Ok(mapped)
    }

    /// Frees the buffers that are not in use, but for `keep` of them.
    pub(super) fn trim(&mut self, keep: usize) {
        if let Some(free) = &mut *self.free.lock() {
            self.cached.append(mem::take(free));
        }
        while self.cached.len() > keep {
            if let Some(mapped) = self.cached.pop_front() {
                self.unmap(mapped.index);
            }
        }
    }

    fn unmap(&mut self, index: usize) {
        if let Some(address) = self.mappings[index].take() {
            let device = self.pd.raw_device;
            // SAFETY: `pd` keeps the device alive, and we made this mapping.
            unsafe { bindings::rpcrdma_dma_forget(device, address, self.size, self.direction) };
        }
    }

    fn wrap(&self, mapped: Node<Mapped>, len: usize) -> Buffer {
        Buffer {
            mapped: ManuallyDrop::new(mapped),
            free: self.free.clone(),
            len: len.min(self.size),
        }
    }

    pub(super) fn take(&mut self) -> Result<Buffer> {
        let mapped = self.take_mapped()?;
        Ok(self.wrap(mapped, self.size))
    }

    /// Hands the first `len` bytes of one of our buffers to the device.
    fn sync_for_device(&self, mapped: &Mapped, len: usize) -> bindings::ib_sge {
        let device = self.pd.raw_device;
        // SAFETY: `pd` keeps the device alive, and the range lies in one of our mappings.
        unsafe { bindings::rpcrdma_dma_to_device(device, mapped.address, len, self.direction) };
        bindings::ib_sge {
            addr: mapped.address,
            length: len as u32,
            lkey: self.pd.local_key(),
        }
    }

    /// Readies memory from [`BufferPool::take_mapped`] for the device to fill.
    pub(super) fn receive_sge(&self, mapped: &Mapped) -> bindings::ib_sge {
        self.sync_for_device(mapped, self.size)
    }

    /// Readies a buffer's contents for the device to read. Another pool's buffer is refused.
    pub(super) fn send_sge(&self, buffer: &Buffer) -> Result<bindings::ib_sge> {
        if !Arc::ptr_eq(&buffer.free, &self.free) {
            return Err(EINVAL);
        }
        Ok(self.sync_for_device(&buffer.mapped, buffer.len))
    }

    /// Takes back memory of ours in which the device has put `len` bytes.
    pub(super) fn received(&self, mapped: Node<Mapped>, len: usize) -> Buffer {
        let buffer = self.wrap(mapped, len);
        let device = self.pd.raw_device;
        let address = buffer.mapped.address;
        // SAFETY: `pd` keeps the device alive, and the range lies in one of our mappings.
        unsafe { bindings::rpcrdma_dma_to_cpu(device, address, buffer.len, self.direction) };
        buffer
    }
}

impl Drop for BufferPool {
    fn drop(&mut self) {
        (0..self.mappings.len()).for_each(|index| self.unmap(index));
        let free = self.free.lock().take();
        drop(free);
    }
}
