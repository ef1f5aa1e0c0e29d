// SPDX-License-Identifier: GPL-2.0
/* Reads commands, waits for events, and reports them. */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

#define MAX_DATA	(8 << 20)
#define MAX_LINKS	1024

void *zalloc(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

void emit(enum kind kind, uint64_t id, uint64_t a, uint64_t b, uint64_t c,
	  const void *data, size_t length)
{
	struct frame frame = { kind, id, length, { a, b, c } };

	fwrite(&frame, sizeof(frame), 1, stdout);
	if (length)
		fwrite(data, length, 1, stdout);
}

static void stream_send(struct link *link, const char *data, size_t length)
{
	if (send(link->fd, data, length, 0) != (ssize_t)length)
		link_end(link, "send", strerror(errno));
}

static void stream_receive(struct link *link)
{
	static char data[1 << 16];
	ssize_t length = read(link->fd, data, sizeof(data));

	if (length > 0)
		emit(RECEIVED, link->id, 0, 0, 0, data, length);
	else
		link_end(link, "read", length ? strerror(errno) : "closed by the other end");
}

static void obey_on_link(struct link *link, const struct frame *frame, const char *data)
{
	if (frame->kind == CLOSE)
		link_close(link);
	else if (link->ended)
		return;
	else if (frame->kind == ACCEPT)
		link_accept(link, frame, data);
	else if (link->fd >= 0)
		stream_send(link, data, frame->length);
	else if (frame->kind == DRAIN)
		queue_drain(link);
	else
		queue_transfer(link, frame, data);
}

static void obey(const struct frame *frame, const char *data)
{
	struct link *link;

	switch (frame->kind) {
	case LISTEN:
		return link_listen(frame, data);
	case CONNECT:
		return link_connect(frame, data);
	case DIAL:
		return link_dial(frame, data);
	case REGISTER:
		return region_register(frame, data);
	case FETCH:
		return region_fetch(frame->id);
	case RELEASE:
		return region_release(frame->id);
	case ACCEPT:
	case CLOSE:
	case SEND:
	case WRITE:
	case READ:
	case DRAIN:
		link = link_find(frame->id);
		if (link)
			obey_on_link(link, frame, data);
		return;
	default:
		errx(1, "unknown command %lu", frame->kind);
	}
}

/* Obeys every whole frame that has arrived, so a burst of Sends stays a burst. */
static void read_commands(void)
{
	static char input[sizeof(struct frame) + MAX_DATA];
	static size_t filled;
	ssize_t got = read(STDIN_FILENO, input + filled, sizeof(input) - filled);
	struct frame frame;
	size_t used = 0;

	if (got <= 0)
		exit(got < 0);
	filled += got;
	while (filled - used >= sizeof(frame)) {
		memcpy(&frame, input + used, sizeof(frame));
		if (frame.length > MAX_DATA)
			errx(1, "a command of %lu bytes is too long", frame.length);
		if (filled - used < sizeof(frame) + frame.length)
			break;
		obey(&frame, input + used + sizeof(frame));
		used += sizeof(frame) + frame.length;
	}
	filled -= used;
	if (used)
		memmove(input, input + used, filled);
}

static void wait_for_work(void)
{
	struct pollfd fds[2 + MAX_LINKS] = {
		{ .fd = STDIN_FILENO, .events = POLLIN },
		{ .fd = cm_events->fd, .events = POLLIN },
	};
	struct link *polled[2 + MAX_LINKS];
	int count = 2;

	for (struct link *link = links; link; link = link->next) {
		if (link->ended || (link->fd < 0 && !link->cq))
			continue;
		if (count == 2 + MAX_LINKS)
			errx(1, "more than %d connections", MAX_LINKS);
		fds[count].fd = link->cq ? link->channel->fd : link->fd;
		fds[count].events = POLLIN;
		polled[count++] = link;
	}
	if (fflush(stdout))
		err(1, "write");
	if (poll(fds, count, -1) < 0 && errno != EINTR)
		err(1, "poll");

	for (int i = 2; i < count; i++) {
		if (!fds[i].revents)
			continue;
		if (polled[i]->cq)
			queue_complete(polled[i]);
		else
			stream_receive(polled[i]);
	}
	if (fds[1].revents)
		link_cm_event();
	/* Last, since a command can free a link. */
	if (fds[0].revents)
		read_commands();
}

int main(void)
{
	static char output[1 << 16];

	signal(SIGPIPE, SIG_IGN);
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	cm_events = rdma_create_event_channel();
	if (!cm_events)
		err(1, "rdma_create_event_channel (is there an RDMA device, and rdma_ucm?)");
	emit(READY, 0, 0, 0, 0, NULL, 0);
	for (;;)
		wait_for_work();
}
