// SPDX-License-Identifier: GPL-2.0
/*
 * Holds up one rdma_resolve_addr() when its id has a device and its request is not yet queued.
 * No driver is called there, so a kprobe diverts rdma_resolve_ip().
 */
#include "fault.h"

#include <linux/kprobes.h>
#include <rdma/ib_addr.h>

static DECLARE_COMPLETION(released);
static atomic_t armed;

static int held_resolve_ip(struct sockaddr *src, const struct sockaddr *dst,
			   struct rdma_dev_addr *addr, unsigned long timeout_ms,
			   void (*callback)(int, struct sockaddr *, struct rdma_dev_addr *, void *),
			   bool by_gid, void *context)
{
	scoped_guard(spinlock_irqsave, &fault_lock)
		fault_count.held_resolutions++;
	wait_for_completion(&released);
	return rdma_resolve_ip(src, dst, addr, timeout_ms, callback, by_gid, context);
}

static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	if (!atomic_xchg(&armed, 0))
		return 0;
	instruction_pointer_set(regs, (unsigned long)held_resolve_ip);
	return 1;
}

/* A probe without this is optimized, and then cannot divert. */
static void after(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static struct kprobe probe;

int fault_hold_resolution(void)
{
	if (probe.addr)
		return -EBUSY;
	probe = (struct kprobe){
		.symbol_name = "rdma_resolve_ip",
		.pre_handler = divert,
		.post_handler = after,
	};
	reinit_completion(&released);
	atomic_set(&armed, 1);
	return register_kprobe(&probe);
}

void fault_release_resolution(void)
{
	if (!probe.addr)
		return;
	complete_all(&released);
	unregister_kprobe(&probe);
	probe.addr = NULL;
}
