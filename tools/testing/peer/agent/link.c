// SPDX-License-Identifier: GPL-2.0
/* Making and ending connections. */
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

#define RESOLVE_MS	20000
#define RETRY_FOR_EVER	7
#define FIRST_PORT	10000
#define PORTS		10000

struct link *links;
struct rdma_event_channel *cm_events;

static struct link *link_new(uint64_t id)
{
	struct link *link = zalloc(sizeof(*link));

	link->id = id;
	link->fd = -1;
	link->next = links;
	links = link;
	return link;
}

struct link *link_find(uint64_t id)
{
	struct link *link = links;

	while (link && link->id != id)
		link = link->next;
	return link;
}

/* Reports the first cause only. The link stays until the script closes it. */
void link_end(struct link *link, const char *what, const char *why)
{
	char cause[128];

	if (link->ended)
		return;
	link->ended = true;
	snprintf(cause, sizeof(cause), "%s: %s", what, why);
	emit(ENDED, link->id, 0, 0, 0, cause, strlen(cause));
	if (link->cq)
		rdma_disconnect(link->cm);
}

static bool failed(struct link *link, const char *what, int result)
{
	if (result)
		link_end(link, what, strerror(errno));
	return result;
}

static bool parse_address(struct link *link, const char *text, uint64_t port,
			  struct sockaddr_storage *address)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;
	char service[24];
	int error;

	snprintf(service, sizeof(service), "%lu", port);
	error = getaddrinfo(text, service, &hints, &found);
	if (error) {
		link_end(link, text, gai_strerror(error));
		return false;
	}
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return true;
}

static void keep_settings(struct link *link, const struct frame *frame, const char *data,
			  size_t length)
{
	if (length > sizeof(link->private_data))
		errx(1, "%zu bytes of private data are too many", length);
	link->settings = *frame;
	link->private_length = length;
	memcpy(link->private_data, data, length);
}

static struct rdma_conn_param parameters(struct link *link)
{
	return (struct rdma_conn_param) {
		.private_data = link->private_length ? link->private_data : NULL,
		.private_data_len = link->private_length,
		.responder_resources = link->settings.arg[3],
		.initiator_depth = link->settings.arg[4],
		.retry_count = 7,
		.rnr_retry_count = RETRY_FOR_EVER,
	};
}

void link_listen(const struct frame *frame, const char *text)
{
	struct link *link = link_new(frame->id);
	struct sockaddr_storage address;

	if (!parse_address(link, text, frame->arg[0], &address) ||
	    failed(link, "rdma_create_id",
		   rdma_create_id(cm_events, &link->cm, link, RDMA_PS_TCP)) ||
	    failed(link, "rdma_bind_addr", rdma_bind_addr(link->cm, (void *)&address)) ||
	    failed(link, "rdma_listen", rdma_listen(link->cm, 16)))
		return;
	emit(ESTABLISHED, link->id, 0, 0, 0, NULL, 0);
}

/*
 * rdma_cm would pick from TCP's ephemeral ports without asking TCP, and siw then cannot bind one
 * that a socket holds. These lie below them.
 */
static int bind_source(struct rdma_cm_id *cm, sa_family_t family)
{
	static unsigned int turn;
	/* Both families have the port in the same place, and zeroes for any address. */
	struct sockaddr_in6 source = {
		.sin6_family = family,
		/* The last sockets of an earlier agent may still be closing. */
		.sin6_port = htons(FIRST_PORT + (getpid() * 101 + turn++) % PORTS),
	};

	return rdma_bind_addr(cm, (void *)&source);
}

void link_connect(const struct frame *frame, const char *data)
{
	struct link *link = link_new(frame->id);
	size_t skip = strlen(data) + 1;
	struct sockaddr_storage address;

	keep_settings(link, frame, data + skip, frame->length - skip);
	if (!parse_address(link, data, frame->arg[0], &address) ||
	    failed(link, "rdma_create_id", rdma_create_id(cm_events, &link->cm, link, RDMA_PS_TCP)) ||
	    failed(link, "rdma_bind_addr", bind_source(link->cm, address.ss_family)))
		return;
	failed(link, "rdma_resolve_addr",
	       rdma_resolve_addr(link->cm, NULL, (void *)&address, RESOLVE_MS));
}

void link_accept(struct link *link, const struct frame *frame, const char *data)
{
	struct rdma_conn_param offer;

	keep_settings(link, frame, data, frame->length);
	offer = parameters(link);
	if (!failed(link, "creating queues", queue_create(link)))
		failed(link, "rdma_accept", rdma_accept(link->cm, &offer));
}

void link_dial(const struct frame *frame, const char *text)
{
	struct link *link = link_new(frame->id);
	struct sockaddr_storage address;
	int on = 1;

	if (!parse_address(link, text, frame->arg[0], &address))
		return;
	link->fd = socket(address.ss_family, SOCK_STREAM, 0);
	if (failed(link, "socket", link->fd < 0))
		return;
	setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	/* Only exports marked "secure" need this, so a failure is left for them to report. */
	bindresvport(link->fd, NULL);
	if (!failed(link, "connect", connect(link->fd, (void *)&address, sizeof(address))))
		emit(ESTABLISHED, link->id, 0, 0, 0, NULL, 0);
}

void link_close(struct link *link)
{
	struct link **place = &links;

	link_end(link, "closed", "by the script");
	if (link->fd >= 0)
		close(link->fd);
	if (link->cm) {
		queue_destroy(link);
		rdma_destroy_id(link->cm);
	}
	while (*place != link)
		place = &(*place)->next;
	*place = link->next;
	free(link);
}

static void emit_offer(enum kind kind, uint64_t id, uint64_t child, struct rdma_conn_param *offer)
{
	emit(kind, id, child, offer->responder_resources, offer->initiator_depth,
	     offer->private_data, offer->private_data ? offer->private_data_len : 0);
}

void link_cm_event(void)
{
	/* The script numbers its own links from 1. */
	static uint64_t next_accepted = 1ULL << 32;
	struct rdma_conn_param offer;
	struct rdma_cm_event *event;
	struct link *link, *child;

	if (rdma_get_cm_event(cm_events, &event))
		err(1, "rdma_get_cm_event");
	link = event->id->context;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		failed(link, "rdma_resolve_route", rdma_resolve_route(link->cm, RESOLVE_MS));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		offer = parameters(link);
		if (!failed(link, "creating queues", queue_create(link)))
			failed(link, "rdma_connect", rdma_connect(link->cm, &offer));
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		child = link_new(next_accepted++);
		child->cm = event->id;
		child->cm->context = child;
		emit_offer(REQUEST, link->id, child->id, &event->param.conn);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		emit_offer(ESTABLISHED, link->id, 0, &event->param.conn);
		break;
	default:
		/* Messages that arrived before the end are reported before it. */
		if (link->cq)
			queue_complete(link);
		link_end(link, "connection manager", rdma_event_str(event->event));
	}
	rdma_ack_cm_event(event);
}
