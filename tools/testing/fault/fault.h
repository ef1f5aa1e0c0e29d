/* SPDX-License-Identifier: GPL-2.0 */
/*
 * rdma_fault breaks, counts and checks the verbs of soft RDMA devices, by
 * wrapping each device's own copy of its ops table. It is for test guests only.
 *
 * It touches only kernel RC queue pairs made after it was loaded, so QP1, and
 * with it the connection manager, and user space keep working.
 */
#ifndef RDMA_FAULT_H
#define RDMA_FAULT_H

#undef pr_fmt
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/hrtimer.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#include "drivers/hooks.h"

/* Guards everything below. Held while posting, so that chains stay whole. */
extern spinlock_t fault_lock;
/* Also held to change fault_qps, so that a walk may sleep. Taken first. */
extern struct mutex fault_mutex;
extern struct list_head fault_qps;

#define FAULT_COUNTERS(X)						\
	X(doorbells) X(send_wrs) X(sends) X(sends_with_invalidate)	\
	X(writes) X(empty_writes) X(reads) X(registrations)		\
	X(local_invalidations) X(remote_invalidations)			\
	X(crossed_invalidations) X(recv_doorbells) X(recv_wrs)		\
	X(completions) X(send_completions) X(recv_completions)		\
	X(error_completions) X(qps_created) X(qps_broken) X(events)	\
	X(refused_dead) X(refused_limit) X(injected) X(violations)	\
	X(peak_send_queue) X(peak_sges) X(peak_region_pages)		\
	X(peak_read_depth) X(sends_without_receive)			\
	X(mappings) X(bounced_entries) X(iommu_mappings) X(gaps)	\
	X(iommu_unmappings) X(refused_requests) X(listener_tos)		\
	X(interrupts) X(hard_interrupts) X(delayed_interrupts)		\
	X(moderations) X(held_resolutions)

/* Objects that exist now. Unlike the counters, these are never reset. */
#define FAULT_GAUGES(X)							\
	X(live_pds) X(live_cqs) X(live_qps) X(live_regions)		\
	X(live_mappings) X(live_iommu_pages)

#define FAULT_FIELD(name) u64 name;
struct fault_counters { FAULT_COUNTERS(FAULT_FIELD) };
struct fault_gauges { FAULT_GAUGES(FAULT_FIELD) };

extern struct fault_counters fault_count;
extern struct fault_gauges fault_gauge;

enum fault_verb {
	FAULT_POST_SEND,
	FAULT_POST_CHAIN,	/* a send work request that is not its chain's first */
	FAULT_POST_RECV,
	FAULT_SEND_COMPLETION,
	FAULT_RECV_COMPLETION,
	FAULT_POLL_CQ,		/* a poll that has taken completions, which are lost */
	FAULT_ALLOC_PD,
	FAULT_CREATE_CQ,
	FAULT_CREATE_QP,
	FAULT_MODIFY_QP,
	FAULT_STOP_QP,
	FAULT_ALLOC_MR,
	FAULT_MAP_MR,
	FAULT_DEREG_MR,
	FAULT_MAP_PAGE,		/* these two only with mapping.c */
	FAULT_MAP_LIST,
	FAULT_READ_RESPONSE,	/* only with the strict rxe */
	FAULT_NR_VERBS
};

/* harness/fault.py says what each means. Zero leaves the device as it is. */
#define FAULT_TRAITS(X)							\
	X(sges) X(recv_sges) X(read_sges) X(region_pages)		\
	X(queue_depth) X(cq_depth) X(read_depth) X(initiator_depth)	\
	X(max_sgl_rd) X(driver) X(hide_frwr) X(gaps) X(moderation)	\
	X(hard_interrupts) X(refuse_local_inv) X(refuse_probes)		\
	X(spoil_probes)

#define FAULT_TRAIT(name) u32 name;
struct fault_traits { FAULT_TRAITS(FAULT_TRAIT) };

extern struct fault_traits fault_traits;

struct fault_device {
	struct list_head node;
	struct ib_device *ib;
	struct ib_device_ops real;
	struct ib_device_attr real_attrs;
	struct task_struct *registrar;	/* while it makes the core's own objects */
	unsigned int objects;	/* CQs, QPs and regions */
	bool dead;
	struct device parent;	/* stands in for one, and has only a node */
};

struct fault_cq {
	bool has_slots;		/* its QPs are ours, so that each wr_id is a slot */
	u32 depth;
	u32 owed;		/* completions that a flush would add */
	/* The rest is for interrupt.c. */
	bool has_interrupts;
	bool armed;
	u16 count, period;
	u32 waiting;		/* completions whose interrupt is held back */
	struct ib_cq *ib;
	ib_comp_handler handler;	/* the consumer's */
	struct irq_work work;
	struct hrtimer timer;
};

/* Stands in for one work request's wr_id until the request completes. */
struct fault_slot {
	u64 real;
	struct list_head node;
	struct fault_queue *queue;
	u32 key;		/* of the region that it changes */
	bool changes_region;
	bool signalled;
	bool posted;
};

struct fault_queue {
	struct fault_qp *qp;
	struct fault_cq *cq;	/* NULL once that is destroyed */
	struct fault_slot *slots;
	struct list_head free, posted;
	u32 depth, used, sges;
	bool flushing;		/* an injected error has completed */
};

/* Lives as long as its CQs, which may still hold its completions. */
struct fault_qp {
	struct list_head node;
	struct hlist_node hash;
	struct fault_device *dev;
	struct ib_qp *ib;	/* NULL once that is destroyed */
	struct fault_queue sq, rq;
	bool signal_all;
	bool broken;		/* its work may or may not have run */
	bool doomed;		/* waits for fault_break_doomed() */
};

/* control.c */
int __fault_inject(enum fault_verb verb);
int fault_inject(enum fault_verb verb);
int fault_refuse_limit(void);
__printf(2, 3) void fault_violation(struct fault_device *dev, const char *fmt, ...);

/* device.c */
int fault_watch_devices(void);
void fault_unwatch_devices(void);
struct fault_device *fault_device(struct ib_device *ib);
struct fault_device *fault_device_get(const char *name);
void fault_set_traits(const struct fault_traits *traits);
int fault_set_node(struct fault_device *dev, const char *number);
void fault_revive_all(void);

/* dma.c */
extern bool fault_strict;
extern struct device *fault_dma_device;
int fault_use_dma(const char *slot);
void fault_drop_dma(void);

/* event.c */
extern struct work_struct fault_doom_work;
void fault_kill(struct fault_device *dev);
int fault_device_event(struct fault_device *dev, const char *name);
int fault_qp_event(struct fault_device *dev, const char *name);

/* interrupt.c */
int fault_req_notify_cq(struct ib_cq *ib, enum ib_cq_notify_flags flags);
int fault_modify_cq(struct ib_cq *ib, u16 count, u16 period);
void fault_end_interrupts(struct fault_cq *cq);

/* mapping.c */
int fault_imitate_mappings(struct fault_device *dev, bool bounce);

/* provoke.c */
int fault_provoke(struct fault_device *dev, const char *steps);

/* queue.c */
struct fault_qp *__fault_qp(struct ib_qp *ib);
struct fault_cq *fault_cq(struct ib_cq *ib);
int fault_create_cq(struct ib_cq *ib, const struct ib_cq_init_attr *attr,
		    struct uverbs_attr_bundle *bundle);
int fault_destroy_cq(struct ib_cq *ib, struct ib_udata *udata);
int fault_create_qp(struct ib_qp *ib, struct ib_qp_init_attr *attr, struct ib_udata *udata);
int fault_modify_qp(struct ib_qp *ib, struct ib_qp_attr *attr, int mask, struct ib_udata *udata);
int fault_destroy_qp(struct ib_qp *ib, struct ib_udata *udata);

/* region.c */
struct ib_mr *fault_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages);
int fault_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int nents, unsigned int *offset);
int fault_dereg_mr(struct ib_mr *mr, struct ib_udata *udata);
void __fault_region_register(struct fault_qp *qp, const struct ib_reg_wr *wr);
void __fault_region_invalidate(struct fault_qp *qp, u32 key, bool remote);
void __fault_region_lose(struct fault_qp *qp, u32 key);

/* resolve.c */
int fault_hold_resolution(const char *step);
void fault_release_resolution(void);

/* work.c */
void __fault_retire(struct fault_slot *slot);
int fault_post_send(struct ib_qp *ib, const struct ib_send_wr *wr, const struct ib_send_wr **bad);
int fault_post_recv(struct ib_qp *ib, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad);
int fault_poll_cq(struct ib_cq *ib, int room, struct ib_wc *wc);
void fault_drain_sq(struct ib_qp *ib);
void fault_drain_rq(struct ib_qp *ib);

#define fault_peak(name, value) (fault_count.name = max_t(u64, fault_count.name, value))

#endif
