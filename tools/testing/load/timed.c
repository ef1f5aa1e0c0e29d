// SPDX-License-Identifier: GPL-2.0
/*
 * Repeats one operation, and times only that.
 *
 * Usage: load timed [--pause=US] read|write|getattr|readdir SIZE DEPTH COUNT PATH...
 *
 * It warms up, prints "ready", and waits for a line on stdin. It then prints
 * the nanoseconds that COUNT operations took and their 99th percentile, and
 * waits again, so that counters read at those two stops hold nothing else.
 * Last it prints the latency of each operation, in nanoseconds.
 *
 * Reads and writes take the paths in turn. The others use the first. With
 * --pause, which needs a DEPTH of 1, it sleeps for up to so many microseconds
 * before each operation.
 */
#include "load.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <time.h>

#define MAX_DEPTH 128
#define MAX_FILES 64

static int fds[MAX_FILES], files, opcode, lists;
static long size, depth, longest_pause;
static off_t file_size;
static aio_context_t context;
static char *buffers;
static int64_t *latencies;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* The time at which the next operation starts. */
static int64_t after_pause(void)
{
	if (longest_pause)
		usleep(random() % longest_pause);
	return now();
}

static void submit(long slot, long number, int64_t *started)
{
	struct iocb request = {
		.aio_data = slot,
		.aio_lio_opcode = opcode,
		.aio_fildes = fds[number % files],
		.aio_buf = (uintptr_t)(buffers + slot * size),
		.aio_nbytes = size,
		.aio_offset = number * size % file_size,
	}, *list = &request;

	started[slot] = after_pause();
	if (syscall(SYS_io_submit, context, 1, &list) != 1)
		err(1, "io_submit");
}

static void direct_io(long count)
{
	int64_t started[MAX_DEPTH];
	struct io_event event;
	long submitted;

	for (submitted = 0; submitted < depth && submitted < count; submitted++)
		submit(submitted, submitted, started);
	for (long done = 0; done < count; done++) {
		if (syscall(SYS_io_getevents, context, 1, 1, &event, NULL) != 1)
			err(1, "io_getevents");
		if (event.res != size)
			errx(1, "I/O of %ld bytes gave %lld", size, event.res);
		latencies[done] = now() - started[event.data];
		if (submitted < count)
			submit(event.data, submitted++, started);
	}
}

static void metadata(long count)
{
	const int fresh = AT_EMPTY_PATH | AT_STATX_FORCE_SYNC;
	struct statx attributes;

	for (long i = 0; i < count; i++) {
		int64_t started = after_pause();

		if (lists ? list_directory(fds[0], buffers, size) < 0 :
			    statx(fds[0], "", fresh, STATX_BASIC_STATS, &attributes))
			err(1, "%s", lists ? "getdents" : "statx");
		latencies[i] = now() - started;
	}
}

static int ascending(const void *a, const void *b)
{
	return (*(int64_t *)a > *(int64_t *)b) - (*(int64_t *)a < *(int64_t *)b);
}

int timed(int argc, char **argv)
{
	void (*run)(long count) = direct_io;
	int flags = O_RDWR | O_DIRECT;
	int64_t elapsed;
	long count;

	if (argc > 1 && sscanf(argv[1], "--pause=%ld", &longest_pause) == 1) {
		argc--;
		argv++;
	}
	if (argc < 6 || argc > 5 + MAX_FILES)
		errx(2, "usage: load timed [--pause=US] OPERATION SIZE DEPTH COUNT PATH...");
	size = atol(argv[2]);
	depth = atol(argv[3]);
	count = atol(argv[4]);
	if (size < 1 || depth < 1 || depth > (longest_pause ? 1 : MAX_DEPTH) || count < 1)
		errx(2, "SIZE, DEPTH or COUNT is out of range");
	opcode = strcmp(argv[1], "write") ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE;
	lists = !strcmp(argv[1], "readdir");
	if (lists || !strcmp(argv[1], "getattr")) {
		run = metadata;
		flags = O_RDONLY;
	}

	for (; files < argc - 5; files++) {
		fds[files] = open(argv[5 + files], flags);
		if (fds[files] < 0)
			err(1, "%s", argv[5 + files]);
	}
	file_size = lseek(fds[0], 0, SEEK_END);
	buffers = aligned_alloc(4096, size * depth);
	latencies = calloc(count, sizeof(*latencies));
	if (!buffers || !latencies || syscall(SYS_io_setup, depth, &context))
		err(1, "set-up");
	memset(buffers, 0x5a, size * depth);

	run((count + 3) / 4);
	puts("ready");
	getchar();
	elapsed = -now();
	run(count);
	elapsed += now();
	qsort(latencies, count, sizeof(*latencies), ascending);
	printf("%jd %jd\n", (intmax_t)elapsed, (intmax_t)latencies[(count * 99 - 1) / 100]);
	getchar();
	for (long i = 0; i < count; i++)
		printf("%jd\n", (intmax_t)latencies[i]);
	return 0;
}
