// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_dma_map_page`: a page or two that a Send reads in place, between two parts of its
//! buffer.
//!
//! # Examples
//!
//! ```ignore
//! let pages = MappedPages::new(qp.pd(), reply.refs(data, Run::PAGE)?, header_len)?;
//! qp.send().submit_one(Op::SendWithPages(buffer, None, pages))?;
//! ```

use super::ProtectionDomain;
use crate::os::{
    bindings,
    page_refs::{
        PageList,
        PageRefs,
        ToDevice, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

const TO_DEVICE: c_int = bindings::DMA_TO_DEVICE as c_int;

/// Pages that the device may read. They are mapped ahead, so that posting them cannot fail.
///
/// # Invariants
///
/// The first `mapped` entries of `refs` are mapped at `addresses`, on the device of `pd`.
pub(crate) struct MappedPages {
    /// Where in the Send's buffer the bytes belong.
    pub(super) at: u32,
    mapped: u8,
    addresses: [u64; PageList::INLINE],
    refs: PageRefs<ToDevice>,
    pub(super) pd: Arc<ProtectionDomain>,
}

impl MappedPages {
    /// The most scatter entries that a Send with such pages takes.
    pub(crate) const SGES: usize = PageList::INLINE + 2;

    pub(crate) fn new(
        pd: &Arc<ProtectionDomain>,
        refs: PageRefs<ToDevice>,
        at: usize,
    ) -> Result<Self> {
        // INVARIANT: Nothing is mapped yet.
        let mut pages = Self {
            at: at.try_into()?,
            mapped: 0,
            addresses: [0; PageList::INLINE],
            refs,
            pd: pd.clone(),
        };
        for bvec in pages.refs.bvecs() {
            let address = pages
                .addresses
                .get_mut(usize::from(pages.mapped))
                .ok_or(EINVAL)?;
            // SAFETY: The device is live, and `refs` keeps the page.
            unsafe {
                *address = bindings::rpcrdma_dma_map_page(pd.raw_device, bvec, TO_DEVICE);
                if bindings::rpcrdma_dma_mapping_error(pd.raw_device, *address) != 0 {
                    return Err(ENOMEM);
                }
            }
            // INVARIANT: One more entry is mapped at its address.
            pages.mapped += 1;
        }
        Ok(pages)
    }

    pub(super) fn len(&self) -> usize {
        self.refs.len()
    }

    pub(super) fn sges(&self) -> impl Iterator<Item = bindings::ib_sge> + '_ {
        let lkey = self.pd.local_key();
        let mapped = self
            .refs
            .bvecs()
            .iter()
            .zip(self.addresses)
            .take(self.mapped.into());
        mapped.map(move |(bvec, addr)| bindings::ib_sge {
            addr,
            length: bvec.bv_len,
            lkey,
        })
    }
}

impl Drop for MappedPages {
    fn drop(&mut self) {
        for bindings::ib_sge { addr, length, .. } in self.sges() {
            // SAFETY: By the type invariant, this is one of our mappings. The device is done with
            // it, since a send queue keeps what may still be read.
            unsafe {
                bindings::rpcrdma_dma_unmap_page(
                    self.pd.raw_device,
                    addr,
                    length as usize,
                    TO_DEVICE,
                )
            };
        }
    }
}
