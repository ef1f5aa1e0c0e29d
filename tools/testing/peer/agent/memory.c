// SPDX-License-Identifier: GPL-2.0
/* Buffers for work requests, and the regions that a script offers to the other end. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"

#define REMOTE_ACCESS	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define MIN_BUFFER	8192

struct region {
	struct region *next;
	uint64_t id;
	struct ibv_mr *mr;
	struct ibv_mw *window;
	struct link *bound_on;
};

/* One domain for all connections, so that registrations outlast them. */
static struct ibv_pd *domain;
static bool has_windows;
static struct buffer *buffers;
static struct region *regions;

struct ibv_pd *domain_of(struct ibv_context *device)
{
	struct ibv_device_attr attr;

	if (!domain) {
		domain = ibv_alloc_pd(device);
		if (!domain || ibv_query_device(device, &attr))
			err(1, "opening %s", device->device->name);
		has_windows = attr.device_cap_flags &
			      (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	}
	if (domain->context != device)
		errx(1, "one agent serves one device");
	return domain;
}

static struct ibv_mr *allocate(size_t length, int access)
{
	struct ibv_mr *mr;

	if (!domain)
		errx(1, "memory cannot be registered before the first connection");
	mr = ibv_reg_mr(domain, zalloc(length), length, IBV_ACCESS_LOCAL_WRITE | access);
	if (!mr)
		err(1, "ibv_reg_mr of %zu bytes", length);
	return mr;
}

struct buffer *buffer_get(struct link *owner, size_t length)
{
	/* iWARP delivers the data of a Read as a Write. */
	bool iwarp = domain->context->device->transport_type == IBV_TRANSPORT_IWARP;
	struct buffer *buffer = buffers;
	size_t size = MIN_BUFFER;

	while (size < length)
		size *= 2;
	while (buffer && (buffer->owner || buffer->mr->length != size))
		buffer = buffer->next;
	if (!buffer) {
		buffer = zalloc(sizeof(*buffer));
		buffer->mr = allocate(size, iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
		buffer->next = buffers;
		buffers = buffer;
	}
	buffer->owner = owner;
	buffer->is_receive = false;
	buffer->is_read = false;
	return buffer;
}

void buffers_reclaim(struct link *owner)
{
	for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->owner == owner)
			buffer->owner = NULL;
}

/* Of what user space can register, rxe and most adapters let a peer invalidate only a window. */
static uint32_t bind_window(struct region *region, struct link *link)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW };

	region->window = ibv_alloc_mw(domain, IBV_MW_TYPE_2);
	if (!region->window)
		err(1, "ibv_alloc_mw");
	region->bound_on = link;
	wr.bind_mw.mw = region->window;
	wr.bind_mw.rkey = ibv_inc_rkey(region->window->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info) {
		region->mr, (uintptr_t)region->mr->addr, region->mr->length, REMOTE_ACCESS
	};
	queue_post(link, &wr);
	return wr.bind_mw.rkey;
}

static void drop_window(struct region *region)
{
	if (region->bound_on && ibv_dealloc_mw(region->window))
		err(1, "ibv_dealloc_mw");
	region->bound_on = NULL;
}

/* A window keeps its queue pair from being destroyed. */
void windows_reclaim(struct link *link)
{
	for (struct region *region = regions; region; region = region->next)
		if (region->bound_on == link)
			drop_window(region);
}

void region_register(const struct frame *frame, const void *data)
{
	struct link *link = has_windows ? link_find(frame->arg[2]) : NULL;
	struct region *region = zalloc(sizeof(*region));
	size_t length = frame->arg[0];

	if (frame->length > length)
		errx(1, "more data than region");
	region->id = frame->id;
	region->mr = allocate(length, link ? IBV_ACCESS_MW_BIND : REMOTE_ACCESS);
	region->next = regions;
	regions = region;
	memset(region->mr->addr, frame->arg[1], length);
	memcpy(region->mr->addr, data, frame->length);
	emit(DONE, region->id, (uintptr_t)region->mr->addr,
	     link ? bind_window(region, link) : region->mr->rkey, 0, NULL, 0);
}

static struct region **region_place(uint64_t id)
{
	struct region **place = &regions;

	while (*place && (*place)->id != id)
		place = &(*place)->next;
	if (!*place)
		errx(1, "no region %lu", id);
	return place;
}

void region_fetch(uint64_t id)
{
	struct ibv_mr *mr = (*region_place(id))->mr;

	emit(DONE, id, 0, 0, 0, mr->addr, mr->length);
}

void region_release(uint64_t id)
{
	struct region **place = region_place(id), *region = *place;
	void *memory = region->mr->addr;

	*place = region->next;
	drop_window(region);
	if (ibv_dereg_mr(region->mr))
		err(1, "ibv_dereg_mr");
	free(memory);
	free(region);
}
