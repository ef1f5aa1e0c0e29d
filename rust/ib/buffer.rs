// SPDX-License-Identifier: GPL-2.0

//! Message buffers that stay mapped from one use to the next.

use super::Domain;
use crate::os::{
    bindings,
    fifo::{
        Fifo,
        Node, //
    },
    memory::{
        Block,
        Cache,
        StableBytes,
        GFP_TRY, //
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
pub(super) struct Slot {
    block: Block,
    address: u64,
    /// Its place in its pool's list of mappings.
    index: usize,
}

/// The free buffers, or `None` once their pool is gone.
type Shelf = SpinLock<Option<Fifo<Slot>>>;

/// A buffer that the device is not using. Dropping it, in process context, never sleeps.
///
/// It may outlive its [`Pool`], and is then plain memory.
pub(crate) struct Buffer {
    slot: ManuallyDrop<Node<Slot>>,
    shelf: Arc<Shelf>,
    /// How much of the block is in use.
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
        &self.slot.block[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.slot.block[..self.len]
    }
}

// SAFETY: The bytes are the start of a `Block`, which the buffer owns until it is dropped.
unsafe impl StableBytes for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let slot = unsafe { ManuallyDrop::take(&mut self.slot) };
        if let Some(free) = &mut *self.shelf.lock() {
            free.push_front(slot);
        }
    }
}

/// A supply of buffers of one size, for one direction, that grows with use.
///
/// The pool owns the mappings but not the memory, which its borrower may need for longer.
///
/// # Invariants
///
/// `mappings` has the address of every slot, at its index. Slots are freed only by [`Pool::trim`],
/// after the pool is gone, or together with it, by a queue that owns both and whose queue pair has
/// been destroyed.
pub(super) struct Pool {
    shelf: Arc<Shelf>,
    /// Free slots that were taken off the shelf together, to spare its lock.
    at_hand: Fifo<Slot>,
    mappings: KVVec<Option<u64>>,
    size: usize,
    direction: c_int,
    cache: Arc<Cache>,
    domain: Arc<Domain>,
}

impl Pool {
    pub(super) fn new(
        domain: Arc<Domain>,
        cache: Arc<Cache>,
        size: usize,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        Ok(Self {
            shelf: Arc::pin_init(new_spinlock!(Some(Fifo::default())), GFP_KERNEL)?,
            at_hand: Fifo::default(),
            mappings: KVVec::new(),
            size,
            direction: direction as c_int,
            cache,
            domain,
        })
    }

    #[inline]
    pub(super) fn take_slot(&mut self) -> Result<Node<Slot>> {
        if self.at_hand.is_empty() {
            if let Some(free) = &mut *self.shelf.lock() {
                mem::swap(free, &mut self.at_hand);
            }
        }
        self.at_hand.pop_front().map_or_else(|| self.grow(), Ok)
    }

    #[cold]
    fn grow(&mut self) -> Result<Node<Slot>> {
        let vacant = self.mappings.iter().position(Option::is_none);
        let index = vacant.unwrap_or(self.mappings.len());
        if vacant.is_none() {
            self.mappings.push(None, GFP_TRY)?;
        }
        let block = self.cache.block(self.size)?;
        let mut slot = Node::new(Slot {
            block,
            address: 0,
            index,
        })?;
        let (device, start) = (self.domain.device, slot.block.start().cast());
        slot.address =
            // SAFETY: The device is live, and the block is slab memory of this size.
            unsafe { bindings::rpcrdma_dma_map(device, start, self.size, self.direction) };
        // SAFETY: The device is live.
        if unsafe { bindings::rpcrdma_dma_mapping_error(device, slot.address) } != 0 {
            return Err(ENOMEM);
        }
        self.mappings[index] = Some(slot.address);
        Ok(slot)
    }

    /// Frees the buffers that are not in use, but for `keep` of them.
    pub(super) fn trim(&mut self, keep: usize) {
        if let Some(free) = &mut *self.shelf.lock() {
            self.at_hand.append(mem::take(free));
        }
        while self.at_hand.len() > keep {
            if let Some(slot) = self.at_hand.pop_front() {
                self.unmap(slot.index);
            }
        }
    }

    fn unmap(&mut self, index: usize) {
        if let Some(address) = self.mappings[index].take() {
            let device = self.domain.device;
            // SAFETY: The device is live, and we made this mapping.
            unsafe { bindings::rpcrdma_dma_forget(device, address, self.size, self.direction) };
        }
    }

    fn wrap(&self, slot: Node<Slot>, len: usize) -> Buffer {
        Buffer {
            slot: ManuallyDrop::new(slot),
            shelf: self.shelf.clone(),
            len: len.min(self.size),
        }
    }

    pub(super) fn take(&mut self) -> Result<Buffer> {
        let slot = self.take_slot()?;
        Ok(self.wrap(slot, self.size))
    }

    /// Hands the first `len` bytes of one of our slots to the device.
    fn expose(&self, slot: &Slot, len: usize) -> bindings::ib_sge {
        let device = self.domain.device;
        // SAFETY: The device is live, and the range lies in one of our mappings.
        unsafe { bindings::rpcrdma_dma_to_device(device, slot.address, len, self.direction) };
        bindings::ib_sge {
            addr: slot.address,
            length: len as u32,
            lkey: self.domain.local_key(),
        }
    }

    /// Readies a slot from [`Pool::take_slot`] for the device to fill.
    pub(super) fn expose_slot(&self, slot: &Slot) -> bindings::ib_sge {
        self.expose(slot, self.size)
    }

    /// Readies a buffer's contents for the device to read. Another pool's buffer is refused.
    pub(super) fn expose_buffer(&self, buffer: &Buffer) -> Result<bindings::ib_sge> {
        if !Arc::ptr_eq(&buffer.shelf, &self.shelf) {
            return Err(EINVAL);
        }
        Ok(self.expose(&buffer.slot, buffer.len))
    }

    /// Takes back a slot of ours in which the device has put `len` bytes.
    pub(super) fn filled(&self, slot: Node<Slot>, len: usize) -> Buffer {
        let buffer = self.wrap(slot, len);
        let (device, address) = (self.domain.device, buffer.slot.address);
        // SAFETY: The device is live, and the range lies in one of our mappings.
        unsafe { bindings::rpcrdma_dma_to_cpu(device, address, buffer.len, self.direction) };
        buffer
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        (0..self.mappings.len()).for_each(|index| self.unmap(index));
        let free = self.shelf.lock().take();
        drop(free);
    }
}
