/* SPDX-License-Identifier: GPL-2.0 */
/* What rdma_fault exports to the strict builds of rxe and siw. */
#ifndef RDMA_FAULT_HOOKS_H
#define RDMA_FAULT_HOOKS_H

#include <rdma/ib_verbs.h>

/* The memory that a device would reach at @address, up to the end of its page. */
void *fault_dma_to_ptr(u64 address);

/* Copies to or from a fast-registration region, which may have gaps. */
int fault_region_copy(struct ib_mr *mr, u64 offset, void *bytes, u32 length, bool to_region);

/* Whether to take a packet in the middle of a Read's response as out of sequence. */
bool fault_spoils_read(void);

#endif
