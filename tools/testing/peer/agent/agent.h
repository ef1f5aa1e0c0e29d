/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The peer's hands: performs verbs on behalf of a script at the other end of
 * its standard input and output. It knows nothing of RPC-over-RDMA, and has no
 * address of its own to talk to. agent.py is the other half of this interface.
 */
#ifndef AGENT_H
#define AGENT_H

#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

enum kind {
	/* Commands. SETTINGS is: receive size, receives, Reads served, Reads issued. */
	LISTEN = 1,	/* port; address */
	CONNECT,	/* port, SETTINGS; address, NUL, private data */
	ACCEPT,		/* unused, SETTINGS; private data */
	DIAL,		/* TCP port; address */
	CLOSE,
	SEND,		/* whether to invalidate, rkey; message */
	WRITE,		/* offset, rkey; data */
	READ,		/* offset, rkey, length */
	DRAIN,
	REGISTER,	/* length, filler, link to bind a window on or 0; first bytes */
	FETCH,
	RELEASE,

	/* Events. */
	READY = 64,
	REQUEST,	/* new link, Reads we may serve, Reads we may issue; private data */
	ESTABLISHED,	/* unused, Reads we may serve, Reads we may issue; private data */
	RECEIVED,	/* whether an rkey was invalidated, that rkey; message */
	DONE,		/* for REGISTER: offset, rkey; for READ and FETCH: data */
	ENDED,		/* the cause in words */
};

/* Little-endian, followed by @length bytes. */
struct frame {
	uint64_t kind;
	uint64_t id;
	uint64_t length;
	uint64_t arg[5];
};

/* An RDMA connection or listener, or a TCP connection. */
struct link {
	struct link *next;
	uint64_t id;
	int fd;			/* TCP socket, or -1 */
	struct rdma_cm_id *cm;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct frame settings;
	uint8_t private_data[255];
	uint8_t private_length;
	unsigned int posted;	/* on the send queue */
	bool ended;
};

/* Registered memory for one work request at a time. */
struct buffer {
	struct buffer *next;
	struct link *owner;
	struct ibv_mr *mr;
	bool is_receive;
	uint32_t read_length;
	bool is_read;
};

/* main.c */
void emit(enum kind kind, uint64_t id, uint64_t a, uint64_t b, uint64_t c,
	  const void *data, size_t length);
void *zalloc(size_t size);

/* link.c */
extern struct link *links;
extern struct rdma_event_channel *cm_events;
struct link *link_find(uint64_t id);
void link_end(struct link *link, const char *what, const char *why);
void link_listen(const struct frame *frame, const char *address);
void link_connect(const struct frame *frame, const char *data);
void link_accept(struct link *link, const struct frame *frame, const char *data);
void link_dial(const struct frame *frame, const char *address);
void link_close(struct link *link);
void link_cm_event(void);

/* queue.c */
int queue_create(struct link *link);
void queue_destroy(struct link *link);
void queue_complete(struct link *link);
void queue_post(struct link *link, struct ibv_send_wr *wr);
void queue_transfer(struct link *link, const struct frame *frame, const void *data);
void queue_drain(struct link *link);

/* memory.c */
struct ibv_pd *domain_of(struct ibv_context *device);
struct buffer *buffer_get(struct link *owner, size_t length);
void buffers_reclaim(struct link *owner);
void windows_reclaim(struct link *link);
void region_register(const struct frame *frame, const void *data);
void region_fetch(uint64_t id);
void region_release(uint64_t id);

#endif
