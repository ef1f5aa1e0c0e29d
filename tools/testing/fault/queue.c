// SPDX-License-Identifier: GPL-2.0
/* Keeps a record of each CQ and QP, and gives them no more room than they ask for. */
#include "fault.h"

#include <linux/hashtable.h>

/*
 * siw can flush an unsignalled Read after a later request has completed, so a
 * retired slot rests behind this many others before its next use.
 */
#define SPARE_SLOTS 256

LIST_HEAD(fault_qps);
static DEFINE_XARRAY(cqs);
static DEFINE_HASHTABLE(qp_table, 6);

struct fault_qp *__fault_qp(struct ib_qp *ib)
{
	struct fault_qp *qp;

	lockdep_assert_held(&fault_lock);
	hash_for_each_possible(qp_table, qp, hash, (unsigned long)ib)
		if (qp->ib == ib)
			return qp;
	return NULL;
}

struct fault_cq *fault_cq(struct ib_cq *ib)
{
	return xa_load(&cqs, (unsigned long)ib);
}

int fault_create_cq(struct ib_cq *ib, const struct ib_cq_init_attr *attr,
		    struct uverbs_attr_bundle *bundle)
{
	struct fault_device *dev = fault_device(ib->device);
	struct fault_cq *cq;
	int err;

	/* Only those of user space come with a bundle. */
	if (bundle || READ_ONCE(dev->registrar) == current)
		return dev->real.create_cq(ib, attr, bundle);
	if (attr->cqe > dev->ib->attrs.max_cqe)
		return fault_refuse_limit();
	cq = kzalloc_obj(*cq);
	if (!cq)
		return -ENOMEM;
	err = xa_insert(&cqs, (unsigned long)ib, cq, GFP_KERNEL) ?:
	      fault_inject(FAULT_CREATE_CQ) ?: dev->real.create_cq(ib, attr, bundle);
	if (err) {
		kfree(cq);
		xa_erase(&cqs, (unsigned long)ib);
		return err;
	}
	cq->depth = ib->cqe = attr->cqe;
	cq->has_interrupts = READ_ONCE(fault_traits.hard_interrupts) ||
			     READ_ONCE(fault_traits.moderation);

	guard(spinlock_irqsave)(&fault_lock);
	fault_gauge.live_cqs++;
	dev->objects++;
	return 0;
}

static void free_qp(struct fault_qp *qp)
{
	kvfree(qp->sq.slots);
	kvfree(qp->rq.slots);
	kfree(qp);
}

static void forget_cq(struct fault_device *dev, struct fault_cq *cq)
{
	struct fault_qp *qp, *next;

	guard(mutex)(&fault_mutex);
	list_for_each_entry_safe(qp, next, &fault_qps, node) {
		if (qp->sq.cq == cq)
			qp->sq.cq = NULL;
		if (qp->rq.cq == cq)
			qp->rq.cq = NULL;
		if (!qp->sq.cq && !qp->rq.cq) {
			list_del(&qp->node);
			free_qp(qp);
		}
	}
	guard(spinlock_irqsave)(&fault_lock);
	fault_gauge.live_cqs--;
	dev->objects--;
	kfree(cq);
}

int fault_destroy_cq(struct ib_cq *ib, struct ib_udata *udata)
{
	struct fault_device *dev = fault_device(ib->device);
	struct fault_cq *cq = xa_erase(&cqs, (unsigned long)ib);

	if (cq) {
		fault_end_interrupts(cq);
		forget_cq(dev, cq);
	}
	return dev->real.destroy_cq(ib, udata);
}

static int init_queue(struct fault_qp *qp, struct fault_queue *queue, struct ib_cq *cq,
		      u32 depth, u32 sges)
{
	queue->qp = qp;
	queue->cq = fault_cq(cq);
	queue->cq->has_slots = true;
	queue->depth = depth;
	queue->sges = sges;
	INIT_LIST_HEAD(&queue->free);
	INIT_LIST_HEAD(&queue->posted);
	queue->slots = kvcalloc(depth + SPARE_SLOTS, sizeof(*queue->slots),
				GFP_KERNEL | __GFP_NOWARN);
	if (!queue->slots)
		return -ENOMEM;
	for (u32 i = 0; i < depth + SPARE_SLOTS; i++) {
		queue->slots[i].queue = queue;
		list_add_tail(&queue->slots[i].node, &queue->free);
	}
	return 0;
}

static int admit_qp(struct fault_device *dev, const struct ib_qp_cap *cap)
{
	const struct ib_device_attr *max = &dev->ib->attrs;

	if (cap->max_send_wr > max->max_qp_wr || cap->max_recv_wr > max->max_qp_wr ||
	    cap->max_send_sge > max->max_send_sge || cap->max_recv_sge > max->max_recv_sge)
		return fault_refuse_limit();
	guard(spinlock_irqsave)(&fault_lock);
	if (READ_ONCE(dev->dead)) {
		fault_count.refused_dead++;
		return -EIO;
	}
	return __fault_inject(FAULT_CREATE_QP);
}

int fault_create_qp(struct ib_qp *ib, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct fault_device *dev = fault_device(ib->device);
	const struct ib_qp_cap cap = attr->cap;
	struct fault_qp *qp;
	int err;

	if (udata || attr->qp_type != IB_QPT_RC || !fault_cq(attr->send_cq) ||
	    !fault_cq(attr->recv_cq))
		return dev->real.create_qp(ib, attr, udata);
	qp = kzalloc_obj(*qp);
	if (!qp)
		return -ENOMEM;
	err = admit_qp(dev, &cap) ?:
	      init_queue(qp, &qp->sq, attr->send_cq, cap.max_send_wr, cap.max_send_sge) ?:
	      init_queue(qp, &qp->rq, attr->recv_cq, cap.max_recv_wr, cap.max_recv_sge) ?:
	      dev->real.create_qp(ib, attr, udata);
	if (err) {
		free_qp(qp);
		return err;
	}
	/* The drivers round these up, which would hide a count that is a little off. */
	attr->cap = cap;
	qp->dev = dev;
	qp->ib = ib;
	qp->signal_all = attr->sq_sig_type == IB_SIGNAL_ALL_WR;

	guard(mutex)(&fault_mutex);
	guard(spinlock_irqsave)(&fault_lock);
	list_add_tail(&qp->node, &fault_qps);
	hash_add(qp_table, &qp->hash, (unsigned long)ib);
	fault_count.qps_created++;
	fault_gauge.live_qps++;
	dev->objects++;
	return 0;
}

static int admit_modify(struct ib_qp *ib, const struct ib_qp_attr *attr, int mask)
{
	const struct ib_device_attr *max = &ib->device->attrs;
	u32 out = mask & IB_QP_MAX_QP_RD_ATOMIC ? attr->max_rd_atomic : 0;
	u32 in = mask & IB_QP_MAX_DEST_RD_ATOMIC ? attr->max_dest_rd_atomic : 0;
	struct fault_qp *qp;

	guard(spinlock_irqsave)(&fault_lock);
	qp = __fault_qp(ib);
	if (!qp)
		return 0;
	/* Even a dead adapter's driver grants this one. */
	if (mask & IB_QP_STATE && attr->qp_state == IB_QPS_ERR) {
		int err = __fault_inject(FAULT_STOP_QP);

		qp->broken |= !err;
		return err;
	}
	if (out > max->max_qp_init_rd_atom || in > max->max_qp_rd_atom) {
		fault_count.refused_limit++;
		return -EINVAL;
	}
	fault_peak(peak_read_depth, max(in, out));
	return __fault_inject(FAULT_MODIFY_QP);
}

int fault_modify_qp(struct ib_qp *ib, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	return admit_modify(ib, attr, mask) ?:
	       fault_device(ib->device)->real.modify_qp(ib, attr, mask, udata);
}

static void forget_qp(struct ib_qp *ib)
{
	struct fault_slot *slot, *next;
	struct fault_qp *qp;

	guard(mutex)(&fault_mutex);
	guard(spinlock_irqsave)(&fault_lock);
	qp = __fault_qp(ib);
	if (!qp)
		return;
	list_for_each_entry_safe(slot, next, &qp->sq.posted, node) {
		if (slot->changes_region)
			__fault_region_lose(qp, slot->key);
		__fault_retire(slot);
	}
	list_for_each_entry_safe(slot, next, &qp->rq.posted, node)
		__fault_retire(slot);
	hash_del(&qp->hash);
	qp->ib = NULL;
	qp->broken = true;
	fault_gauge.live_qps--;
	qp->dev->objects--;
}

/*
 * rxe queues a packet, and then schedules the QP's task with no reference of
 * its own. It warns if the packet has been taken and the QP destroyed between
 * the two. A QP in the reset state gets no new packets, and the second reset
 * frees those that were on their way. The grace period does not cover those
 * that a guest sends to itself.
 */
static void stop_packets(struct ib_qp *ib)
{
	const struct ib_device_ops *real = &fault_device(ib->device)->real;
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	real->modify_qp(ib, &attr, IB_QP_STATE, NULL);
	synchronize_rcu_expedited();
	real->modify_qp(ib, &attr, IB_QP_STATE, NULL);
}

int fault_destroy_qp(struct ib_qp *ib, struct ib_udata *udata)
{
	int error;

	forget_qp(ib);
	if (ib->device->ops.driver_id == RDMA_DRIVER_RXE)
		stop_packets(ib);
	error = fault_device(ib->device)->real.destroy_qp(ib, udata);
	/*
	 * rxe finds a packet's QP under RCU, but the core frees the QP at once when
	 * this returns. No user of the verbs can put a grace period between them.
	 */
	synchronize_rcu_expedited();
	return error;
}
