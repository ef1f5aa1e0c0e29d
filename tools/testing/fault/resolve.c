// SPDX-License-Identifier: GPL-2.0
/*
 * Holds up one resolution: that of an address when its id has a device and its request is not yet
 * queued, or that of a route at its start. No driver is called there, so a kprobe diverts the call.
 */
#include "fault.h"

#include <linux/kprobes.h>
#include <rdma/ib_addr.h>
#include <rdma/rdma_cm.h>

static DECLARE_COMPLETION(released);
static void *diversion;

static void hold(void)
{
	scoped_guard(spinlock_irqsave, &fault_lock)
		fault_count.held_resolutions++;
	wait_for_completion(&released);
}

static int held_resolve_ip(struct sockaddr *src, const struct sockaddr *dst,
			   struct rdma_dev_addr *addr, unsigned long timeout_ms,
			   void (*callback)(int, struct sockaddr *, struct rdma_dev_addr *, void *),
			   bool by_gid, void *context)
{
	hold();
	return rdma_resolve_ip(src, dst, addr, timeout_ms, callback, by_gid, context);
}

static int held_resolve_route(struct rdma_cm_id *id, unsigned long timeout_ms)
{
	hold();
	return rdma_resolve_route(id, timeout_ms);
}

static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	void *target = xchg(&diversion, NULL);

	if (!target)
		return 0;
	instruction_pointer_set(regs, (unsigned long)target);
	return 1;
}

/* A probe without this is optimized, and then cannot divert. */
static void after(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static struct kprobe probe;

int fault_hold_resolution(const char *step)
{
	bool is_route = !strcmp(step, "route");

	if (!is_route && strcmp(step, "address"))
		return -EINVAL;
	if (probe.addr)
		return -EBUSY;
	probe = (struct kprobe){
		.symbol_name = is_route ? "rdma_resolve_route" : "rdma_resolve_ip",
		.pre_handler = divert,
		.post_handler = after,
	};
	reinit_completion(&released);
	diversion = is_route ? (void *)held_resolve_route : (void *)held_resolve_ip;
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
