// SPDX-License-Identifier: GPL-2.0
/*
 * Posts and completions. The driver gets a copy of each work request that
 * completes through a slot of ours, so that the use of each queue is exact.
 */
#include "fault.h"

void __fault_retire(struct fault_slot *slot)
{
	struct fault_queue *queue = slot->queue;

	list_move_tail(&slot->node, &queue->free);
	slot->posted = false;
	queue->used--;
	queue->cq->owed--;
}

/* A completion also frees the places of the unsignalled requests before it. */
static void retire_through(struct fault_slot *last)
{
	struct fault_slot *slot, *next;

	list_for_each_entry_safe(slot, next, &last->queue->posted, node) {
		if (slot == last || !slot->signalled)
			__fault_retire(slot);
		if (slot == last)
			break;
	}
}

/* As on an adapter, one error is followed by flushes and a broken QP. */
static void inject_error(struct fault_queue *queue, bool send, struct ib_wc *wc)
{
	if (queue->flushing) {
		wc->status = IB_WC_WR_FLUSH_ERR;
	} else if (__fault_inject(send ? FAULT_SEND_COMPLETION : FAULT_RECV_COMPLETION)) {
		wc->status = send ? IB_WC_RETRY_EXC_ERR : IB_WC_LOC_LEN_ERR;
		wc->vendor_err = send ? 0x81 : 0;
		queue->flushing = true;
		WRITE_ONCE(queue->qp->doomed, true);
		schedule_work(&fault_doom_work);
	}
}

bool fault_spoils_read(void)
{
	return fault_inject(FAULT_READ_RESPONSE);
}
EXPORT_SYMBOL_GPL(fault_spoils_read);

static u64 account(struct fault_slot *slot, struct ib_wc *wc)
{
	struct fault_queue *queue = slot->queue;
	struct fault_qp *qp = queue->qp;
	bool send = queue == &qp->sq;

	guard(spinlock_irqsave)(&fault_lock);
	if (wc->status == IB_WC_SUCCESS)
		inject_error(queue, send, wc);
	fault_count.completions++;
	if (send)
		fault_count.send_completions++;
	else
		fault_count.recv_completions++;

	if (wc->status != IB_WC_SUCCESS) {
		fault_count.error_completions++;
		qp->broken = true;
		if (slot->changes_region)
			__fault_region_lose(qp, slot->key);
		/* These are undefined after an error, and adapters do leave junk in them. */
		wc->opcode = send ? IB_WC_RECV : IB_WC_SEND;
		wc->byte_len = U32_MAX;
	} else if (!send && wc->wc_flags & IB_WC_WITH_INVALIDATE) {
		fault_count.remote_invalidations++;
		__fault_region_invalidate(qp, wc->ex.invalidate_rkey, true);
	}
	if (slot->posted)
		retire_through(slot);
	return slot->real;
}

int fault_poll_cq(struct ib_cq *ib, int room, struct ib_wc *wc)
{
	int count = fault_device(ib->device)->real.poll_cq(ib, room, wc);
	struct fault_cq *cq = fault_cq(ib);

	for (int i = 0; cq && cq->has_slots && i < count; i++)
		wc[i].wr_id = account((struct fault_slot *)wc[i].wr_id, &wc[i]);
	return (cq && count > 0 ? fault_inject(FAULT_POLL_CQ) : 0) ?: count;
}

/* Returns the slot for the next request, which stays free until commit_slot(). */
static struct fault_slot *next_slot(struct fault_queue *queue, u64 id, u32 sges, u32 max_sges)
{
	struct fault_device *dev = queue->qp->dev;
	const char *name = queue == &queue->qp->sq ? "send" : "receive";
	struct fault_slot *slot;

	if (sges > max_sges) {
		fault_violation(dev, "too many SGEs on the %s queue: %u of %u", name, sges, max_sges);
		return ERR_PTR(-EINVAL);
	}
	if (queue->used == queue->depth) {
		fault_violation(dev, "%s queue overrun at depth %u", name, queue->depth);
		return ERR_PTR(-ENOMEM);
	}
	/* A flush completes every request, signalled or not, and may come at any time. */
	if (queue->cq->owed == queue->cq->depth)
		fault_violation(dev, "completion queue overrun at depth %u", queue->cq->depth);
	fault_peak(peak_sges, sges);
	slot = list_first_entry(&queue->free, struct fault_slot, node);
	slot->real = id;
	slot->changes_region = false;
	slot->signalled = true;
	return slot;
}

static void commit_slot(struct fault_slot *slot)
{
	struct fault_queue *queue = slot->queue;

	list_move_tail(&slot->node, &queue->posted);
	slot->posted = true;
	queue->used++;
	queue->cq->owed++;
}

/* Counts a request that the driver took, and follows what it does to its region. */
static void note_send(struct fault_qp *qp, struct fault_slot *slot, const struct ib_send_wr *wr)
{
	fault_count.send_wrs++;
	fault_peak(peak_send_queue, qp->sq.used);
	switch (wr->opcode) {
	case IB_WR_SEND_WITH_INV:
		fault_count.sends_with_invalidate++;
		fallthrough;
	case IB_WR_SEND:
		fault_count.sends++;
		fault_count.sends_without_receive += !qp->rq.used && !qp->broken;
		return;
	case IB_WR_RDMA_WRITE:
		fault_count.writes++;
		fault_count.empty_writes += !wr->num_sge;
		return;
	case IB_WR_RDMA_READ:
		fault_count.reads++;
		return;
	case IB_WR_RDMA_READ_WITH_INV:
		fault_count.reads++;
		slot->key = wr->sg_list[0].lkey;
		__fault_region_invalidate(qp, slot->key, false);
		break;
	case IB_WR_LOCAL_INV:
		fault_count.local_invalidations++;
		slot->key = wr->ex.invalidate_rkey;
		__fault_region_invalidate(qp, slot->key, false);
		break;
	case IB_WR_REG_MR:
		fault_count.registrations++;
		slot->key = reg_wr(wr)->key;
		__fault_region_register(qp, reg_wr(wr));
		break;
	default:
		return;
	}
	slot->changes_region = true;
}

static bool is_probe(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_RDMA_WRITE && !wr->num_sge;
}

/* Checks what some adapter cannot take, and refuses what this one's traits say. */
static int admit_request(struct fault_qp *qp, const struct ib_send_wr *wr)
{
	if (is_probe(wr) && !wr->sg_list)
		fault_violation(qp->dev, "Write with a null sg_list, which c4iw_post_send() reads");
	/* Other keys are the peer's choice. */
	if ((is_probe(wr) && !rdma_wr(wr)->rkey) || (wr->opcode == IB_WR_REG_MR && !reg_wr(wr)->key))
		fault_violation(qp->dev, "work request with key 0");
	if ((is_probe(wr) && fault_traits.refuse_probes) ||
	    (wr->opcode == IB_WR_LOCAL_INV && fault_traits.refuse_local_inv)) {
		fault_count.refused_requests++;
		return -EINVAL;
	}
	return 0;
}

static int post_one_send(struct fault_qp *qp, const struct ib_send_wr *wr)
{
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
	} copy;
	struct ib_sge byte = { (uintptr_t)page_address(ZERO_PAGE(0)), 1, qp->ib->pd->local_dma_lkey };
	const struct ib_send_wr *bad;
	u32 sges = wr->num_sge, max_sges = qp->sq.sges;
	struct fault_slot *slot;
	int err;

	switch (wr->opcode) {
	case IB_WR_RDMA_READ:
	case IB_WR_RDMA_READ_WITH_INV:
		max_sges = min_t(u32, max_sges, qp->dev->ib->attrs.max_sge_rd);
		fallthrough;
	case IB_WR_RDMA_WRITE:
		copy.rdma = *rdma_wr(wr);
		break;
	case IB_WR_REG_MR:
		copy.reg = *reg_wr(wr);
		break;
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_INV:
	case IB_WR_LOCAL_INV:
		copy.wr = *wr;
		break;
	default:
		fault_violation(qp->dev, "unexpected opcode %d", wr->opcode);
		return -EINVAL;
	}
	slot = next_slot(&qp->sq, wr->wr_id, sges, max_sges);
	if (IS_ERR(slot))
		return PTR_ERR(slot);
	slot->signalled = qp->signal_all || wr->send_flags & IB_SEND_SIGNALED;
	copy.wr.next = NULL;
	copy.wr.wr_id = (uintptr_t)slot;
	/* With a byte in it, the peer looks at the key, and refuses as its protocol has it. */
	if (is_probe(wr) && fault_traits.spoil_probes) {
		copy.wr.sg_list = &byte;
		copy.wr.num_sge = 1;
	}
	err = qp->dev->real.post_send(qp->ib, &copy.wr, &bad);
	if (err)
		return err;
	commit_slot(slot);
	note_send(qp, slot, wr);
	return 0;
}

static int post_one_recv(struct fault_qp *qp, const struct ib_recv_wr *wr)
{
	struct fault_slot *slot = next_slot(&qp->rq, wr->wr_id, wr->num_sge, qp->rq.sges);
	struct ib_recv_wr copy = *wr;
	const struct ib_recv_wr *bad;
	int err;

	if (IS_ERR(slot))
		return PTR_ERR(slot);
	copy.next = NULL;
	copy.wr_id = (uintptr_t)slot;
	err = qp->dev->real.post_recv(qp->ib, &copy, &bad);
	if (err)
		return err;
	commit_slot(slot);
	fault_count.recv_wrs++;
	return 0;
}

static int admit_post(struct fault_qp *qp, enum fault_verb verb)
{
	if (!READ_ONCE(qp->dev->dead))
		return __fault_inject(verb);
	fault_count.refused_dead++;
	return -EIO;
}

/* A drain's marker takes a place in the queue, but no fault stops it. */
static int post_send(struct ib_qp *ib, const struct ib_send_wr *first,
		     const struct ib_send_wr **bad, bool drain)
{
	scoped_guard(spinlock_irqsave, &fault_lock) {
		struct fault_qp *qp = __fault_qp(ib);

		if (!qp)
			break;
		fault_count.doorbells++;
		for (const struct ib_send_wr *wr = first; wr; wr = wr->next) {
			int err = drain ? 0 : admit_post(qp, FAULT_POST_SEND) ?: admit_request(qp, wr);

			if (!err && wr != first)
				err = __fault_inject(FAULT_POST_CHAIN);
			err = err ?: post_one_send(qp, wr);
			if (err) {
				qp->broken = true;
				*bad = wr;
				return err;
			}
		}
		return 0;
	}
	return fault_device(ib->device)->real.post_send(ib, first, bad);
}

static int post_recv(struct ib_qp *ib, const struct ib_recv_wr *first,
		     const struct ib_recv_wr **bad, bool drain)
{
	scoped_guard(spinlock_irqsave, &fault_lock) {
		struct fault_qp *qp = __fault_qp(ib);

		if (!qp)
			break;
		fault_count.recv_doorbells++;
		for (const struct ib_recv_wr *wr = first; wr; wr = wr->next) {
			int err = drain ? 0 : admit_post(qp, FAULT_POST_RECV);

			err = err ?: post_one_recv(qp, wr);
			if (err) {
				*bad = wr;
				return err;
			}
		}
		return 0;
	}
	return fault_device(ib->device)->real.post_recv(ib, first, bad);
}

int fault_post_send(struct ib_qp *ib, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	return post_send(ib, wr, bad, false);
}

int fault_post_recv(struct ib_qp *ib, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	return post_recv(ib, wr, bad, false);
}

struct marker {
	struct ib_cqe cqe;
	struct completion done;
};

static void marker_done(struct ib_cq *cq, struct ib_wc *wc)
{
	complete(&container_of(wc->wr_cqe, struct marker, cqe)->done);
}

/* mlx4 and mlx5 have drains of their own, which work when all other posts fail. */
static void drain(struct ib_qp *ib, bool send)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	struct marker marker = { .cqe.done = marker_done };
	struct ib_rdma_wr swr = { .wr = { .wr_cqe = &marker.cqe, .opcode = IB_WR_RDMA_WRITE } };
	struct ib_recv_wr rwr = { .wr_cqe = &marker.cqe };
	struct ib_cq *cq = send ? ib->send_cq : ib->recv_cq;
	const struct ib_send_wr *bad_send;
	const struct ib_recv_wr *bad_recv;
	int err;

	init_completion(&marker.done);
	err = ib_modify_qp(ib, &attr, IB_QP_STATE);
	if (!err)
		err = send ? post_send(ib, &swr.wr, &bad_send, true) :
			     post_recv(ib, &rwr, &bad_recv, true);
	if (WARN_ONCE(err, "failed to drain a queue: %d\n", err))
		return;
	if (cq->poll_ctx != IB_POLL_DIRECT) {
		wait_for_completion(&marker.done);
		return;
	}
	while (!wait_for_completion_timeout(&marker.done, 1))
		ib_process_cq_direct(cq, -1);
}

void fault_drain_sq(struct ib_qp *ib)
{
	drain(ib, true);
}

void fault_drain_rq(struct ib_qp *ib)
{
	drain(ib, false);
}
