// SPDX-License-Identifier: GPL-2.0
/* Posting work requests and reporting their completions. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "agent.h"

#define SEND_DEPTH	255

/*
 * rxe hands user space the kernel's flag for an invalidation, whose bit means
 * something else there, and only for datagrams. siw does not tell at all.
 */
#define INVALIDATED	(IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

static int post_receive(struct link *link, struct buffer *buffer)
{
	struct ibv_sge sge = {
		.addr = (uintptr_t)buffer->mr->addr,
		.length = link->settings.arg[1],
		.lkey = buffer->mr->lkey,
	};
	struct ibv_recv_wr wr = { .wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = 1 }, *bad;

	buffer->is_receive = true;
	errno = ibv_post_recv(link->cm->qp, &wr, &bad);
	return errno;
}

/* Returns nonzero, with errno set, on failure. */
int queue_create(struct link *link)
{
	unsigned int receives = link->settings.arg[2];
	struct ibv_qp_init_attr attr = {
		.cap = {
			.max_send_wr = SEND_DEPTH,
			.max_recv_wr = receives + 1,
			.max_send_sge = 1,
			.max_recv_sge = 1,
		},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};

	link->channel = ibv_create_comp_channel(link->cm->verbs);
	if (!link->channel || fcntl(link->channel->fd, F_SETFL, O_NONBLOCK))
		return -1;
	link->cq = ibv_create_cq(link->cm->verbs, SEND_DEPTH + receives + 1, NULL, link->channel, 0);
	if (!link->cq || ibv_req_notify_cq(link->cq, 0))
		return -1;
	attr.send_cq = link->cq;
	attr.recv_cq = link->cq;
	if (rdma_create_qp(link->cm, domain_of(link->cm->verbs), &attr))
		return -1;
	while (receives--)
		if (post_receive(link, buffer_get(link, link->settings.arg[1])))
			return -1;
	return 0;
}

void queue_destroy(struct link *link)
{
	windows_reclaim(link);
	if (link->cm->qp)
		rdma_destroy_qp(link->cm);
	if (link->cq)
		ibv_destroy_cq(link->cq);
	if (link->channel)
		ibv_destroy_comp_channel(link->channel);
	buffers_reclaim(link);
}

static void report(struct link *link, const struct ibv_wc *wc)
{
	struct buffer *buffer = (struct buffer *)(uintptr_t)wc->wr_id;

	if (wc->status != IBV_WC_SUCCESS) {
		link_end(link, "completion", ibv_wc_status_str(wc->status));
	} else if (buffer && buffer->is_receive) {
		emit(RECEIVED, link->id, !!(wc->wc_flags & INVALIDATED), wc->invalidated_rkey, 0,
		     buffer->mr->addr, wc->byte_len);
		if (post_receive(link, buffer))
			link_end(link, "ibv_post_recv", strerror(errno));
	} else {
		link->posted--;
		if (buffer && buffer->is_read)
			emit(DONE, link->id, 0, 0, 0, buffer->mr->addr, buffer->read_length);
		if (buffer)
			buffer->owner = NULL;
	}
}

void queue_complete(struct link *link)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	if (!ibv_get_cq_event(link->channel, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		ibv_req_notify_cq(cq, 0);
	}
	while (!link->ended && ibv_poll_cq(link->cq, 1, &wc) > 0)
		report(link, &wc);
}

static void wait_for_send_queue(struct link *link, unsigned int at_most)
{
	struct pollfd fd = { .fd = link->channel->fd, .events = POLLIN };

	while (!link->ended && link->posted > at_most) {
		if (poll(&fd, 1, 60 * 1000))
			queue_complete(link);
		else
			link_end(link, "send queue", "nothing completed for a minute");
	}
}

void queue_drain(struct link *link)
{
	wait_for_send_queue(link, 0);
	if (!link->ended)
		emit(DONE, link->id, 0, 0, 0, NULL, 0);
}

void queue_post(struct link *link, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int error;

	wait_for_send_queue(link, SEND_DEPTH - 1);
	if (link->ended)
		return;
	error = ibv_post_send(link->cm->qp, wr, &bad);
	if (error)
		link_end(link, "ibv_post_send", strerror(error));
	else
		link->posted++;
}

/* A Send, a Write or a Read. */
void queue_transfer(struct link *link, const struct frame *frame, const void *data)
{
	size_t length = frame->kind == READ ? frame->arg[2] : frame->length;
	struct buffer *buffer = buffer_get(link, length);
	struct ibv_sge sge = { (uintptr_t)buffer->mr->addr, length, buffer->mr->lkey };
	struct ibv_send_wr wr = { .wr_id = (uintptr_t)buffer, .sg_list = &sge, .num_sge = !!length };

	memcpy(buffer->mr->addr, data, frame->length);
	if (frame->kind == SEND) {
		wr.opcode = frame->arg[0] ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
		wr.invalidate_rkey = frame->arg[1];
		/* For a provider that takes every rkey from here. */
		wr.wr.rdma.rkey = frame->arg[1];
	} else {
		wr.opcode = frame->kind == READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		wr.wr.rdma.remote_addr = frame->arg[0];
		wr.wr.rdma.rkey = frame->arg[1];
		buffer->is_read = frame->kind == READ;
		buffer->read_length = length;
	}
	queue_post(link, &wr);
}
