// SPDX-License-Identifier: GPL-2.0
/* The parts of exact that read and write. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "exact.h"

#define LARGEST (3 * MIB)
#define GUARD 8
#define GUARD_BYTE 0xa5

static char arena[LARGEST + 16 * KIB] __attribute__((aligned(4096)));
static char wanted[LARGEST + 2 * GUARD];

/* One read or write. A read must leave the bytes around its buffer alone. */
static void transfer(int fd, const char *name, uint64_t stream, off_t offset, size_t length,
		     size_t misalignment)
{
	char *buffer = arena + 4096 + misalignment, what[100];
	ssize_t done;

	snprintf(what, sizeof(what), "%s, %zu bytes at %jd", name, length, (intmax_t)offset);
	if (creating) {
		fill(buffer, length, stream, offset);
		done = pwrite(fd, buffer, length, offset);
	} else {
		memset(buffer - GUARD, GUARD_BYTE, length + 2 * GUARD);
		done = pread(fd, buffer, length, offset);
	}
	if (done < 0)
		err(1, "%s", what);
	if ((size_t)done != length)
		errx(1, "%s: moved %zd", what, done);
	if (creating)
		return;

	fill(wanted, length, stream, offset);
	compare(what, buffer, wanted, length);
	memset(wanted, GUARD_BYTE, GUARD);
	compare(strcat(what, ", around"), buffer - GUARD, wanted, GUARD);
	compare(what, buffer + length, wanted, GUARD);
}

/* A file of extents that follow each other, so that odd sizes make odd offsets. */
static void extents(const char *name, int flags, const size_t *sizes, size_t count)
{
	int mode = creating ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY;
	int fd = open(name, mode | flags, 0644);
	uint64_t stream = 0;
	off_t offset = 0;

	/* The server's own file system may lack O_DIRECT. NFS never does. */
	if (fd < 0 && errno == EINVAL)
		fd = open(name, mode, 0644);
	if (fd < 0)
		err(1, "open %s", name);
	for (const char *c = name; *c; c++)
		stream = stream * 31 + *c;
	for (size_t i = 0; i < count; i++) {
		transfer(fd, name, stream, offset, sizes[i], i % 2 ? i * 1021 % 4096 : 0);
		offset += sizes[i];
	}
	/* A read across the end of the file comes back short. */
	if (!creating && offset) {
		ssize_t done = pread(fd, arena, 64 * KIB, offset - 1);

		if (done != 1)
			errx(1, "%s: a read from the last byte on gave %zd", name, done);
		fill(wanted, 1, stream, offset - 1);
		compare(name, arena, wanted, 1);
	} else if (!creating && read(fd, arena, 1)) {
		errx(1, "%s is not empty", name);
	}
	if (close(fd))
		err(1, "close %s", name);
}

void buffered(void)
{
	const size_t whole[] = {
		0, 1, 2, 3, 1023, 4095, 4096, 4097, threshold - 301, threshold - 202,
		threshold - 103, threshold + 2, 64 * KIB + 1,
	};
	static const size_t pieces[] = { 1, 4096, 777, 2 * MIB + 3, 8191 };
	char name[32];

	for (size_t i = 0; i < ARRAY_SIZE(whole); i++) {
		snprintf(name, sizeof(name), "buffered-%zu", whole[i]);
		extents(name, 0, &whole[i], 1);
	}
	extents("buffered-pieces", 0, pieces, ARRAY_SIZE(pieces));
}

void direct(void)
{
	static const size_t sizes[] = {
		MIB, 0, 1, 2, 3, 4, 5, 511, 1024, 4095, 4096, 4097, 8191, 8192, 12289,
		64 * KIB - 1, 64 * KIB, 3 * MIB - 2, 256 * KIB + 1,
	};

	extents("direct", O_DIRECT, sizes, ARRAY_SIZE(sizes));
}

/*
 * Headers take some of an inline message, so the largest inline payload lies
 * below the threshold. Steps of 3 reach every padded length and every pad.
 * Longer ones then go far enough for a peer that allows for its largest header.
 */
void sweep(void)
{
	size_t sizes[170];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		sizes[i] = threshold + 4 - (i < 140 ? 3 * i : 420 + 19 * (i - 140));
	extents("sweep", O_DIRECT, sizes, ARRAY_SIZE(sizes));
}
