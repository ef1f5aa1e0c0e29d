// SPDX-License-Identifier: GPL-2.0
/*
 * I/O that checks itself, for as long as a test needs it.
 *
 *   load verified run DIR SEED WORKERS mixed|large|small
 *   load verified sum DIR WORKERS
 *
 * Each worker writes and reads a file at odd offsets and lengths, and compares
 * with a copy in memory. In the mixed profile the last one goes through the page
 * cache, and one more makes and removes names, which fails if a call runs twice.
 *
 * Each line of input gets one line of counts in answer:
 *
 *   count    at once
 *   any      when the next operation ends
 *   all      when every worker has begun and ended an operation
 *   forget   at once; until the next "forget", the server may lose its reply cache
 *   stop     when the files have been read back whole; then comes their sum
 */
#include "load.h"

#include <stdatomic.h>

#define MAX_IO		(1 << 20)
#define MAX_WORKERS	64

struct worker {
	pthread_t thread;
	uint64_t random;
	int fd;
	bool buffered;
	char *copy, *buffer;
	unsigned long begun, ended;
};

static struct worker workers[MAX_WORKERS + 1];
static enum { MIXED, LARGE, SMALL } profile;
static size_t file_size;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static unsigned long operations, bytes;
static atomic_ulong errors, wrong, forgets;
static atomic_bool stopping;

static uint64_t next(struct worker *w)
{
	w->random ^= w->random << 13;
	w->random ^= w->random >> 7;
	w->random ^= w->random << 17;
	return w->random;
}

static void begin(struct worker *w)
{
	pthread_mutex_lock(&lock);
	w->begun++;
	pthread_mutex_unlock(&lock);
}

static void end(struct worker *w, size_t length)
{
	pthread_mutex_lock(&lock);
	w->ended++;
	operations++;
	bytes += length;
	pthread_cond_signal(&progress);
	pthread_mutex_unlock(&lock);
}

static void failed(const char *what)
{
	if (errors++ < 10)
		warn("%s", what);
	usleep(100000);
}

static size_t pick_length(struct worker *w)
{
	unsigned int kind = next(w) % 32;

	if (profile == LARGE)
		return MAX_IO;
	if (profile == SMALL || kind < 16)
		return 1 + next(w) % 8192;
	if (kind < 31)
		return 1 + next(w) % (128 << 10);
	return next(w) % 2 ? MAX_IO : 1 + next(w) % MAX_IO;
}

static void write_range(struct worker *w, size_t offset, size_t length)
{
	uint64_t *words = (uint64_t *)w->buffer;
	char *data = w->buffer + offset % 4096;

	for (size_t i = offset % 4096 / 8; i <= (offset % 4096 + length) / 8; i++)
		words[i] = next(w);
	memcpy(w->copy + offset, data, length);
	errno = 0;
	while (pwrite(w->fd, data, length, offset) != (ssize_t)length ||
	       (w->buffered && fdatasync(w->fd)))
		failed("write");
}

static void read_range(struct worker *w, size_t offset, size_t length)
{
	char *data = w->buffer + offset % 4096;

	if (w->buffered)
		posix_fadvise(w->fd, 0, 0, POSIX_FADV_DONTNEED);
	memset(data, 0xa5, length);
	errno = 0;
	while (pread(w->fd, data, length, offset) != (ssize_t)length)
		failed("read");
	if (memcmp(data, w->copy + offset, length) && wrong++ < 10)
		warnx("wrong bytes in file %td: %zu at %zu", w - workers, length, offset);
}

static void *move_data(void *arg)
{
	struct worker *w = arg;

	while (!stopping) {
		size_t length = pick_length(w);
		size_t offset = next(w) % (file_size - length + 1);

		begin(w);
		write_range(w, offset, length);
		end(w, length);
		/* Half of the reads look for damage to what was written earlier. */
		if (next(w) % 2)
			offset = next(w) % (file_size - length + 1);
		begin(w);
		read_range(w, offset, length);
		end(w, length);
	}
	read_range(w, 0, file_size / 2);
	read_range(w, file_size / 2, file_size / 2);
	return NULL;
}

static int name_step(int step, const char *a, const char *b)
{
	switch (step) {
	case 0:
		return mknod(a, S_IFIFO | 0600, 0);
	case 1:
		return rename(a, b);
	case 2:
		return unlink(b);
	case 3:
		return mkdir(a, 0700);
	default:
		return rmdir(a);
	}
}

static void *change_names(void *arg)
{
	struct worker *w = arg;

	for (unsigned long round = 0; !stopping; round++) {
		char a[32], b[32];

		snprintf(a, sizeof(a), "a%lu", round);
		snprintf(b, sizeof(b), "b%lu", round);
		for (int step = 0, result = 0; step < 5 && !result; step++) {
			unsigned long before = forgets;

			begin(w);
			result = name_step(step, a, b);
			if (result && !((before % 2 || before != forgets) &&
					(errno == EEXIST || errno == ENOENT)))
				failed((const char *[]){ "mknod", "rename", "unlink", "mkdir", "rmdir" }[step]);
			end(w, 0);
		}
	}
	return NULL;
}

static int open_file(int index, int flags)
{
	char name[32];
	int fd;

	snprintf(name, sizeof(name), "data%d", index);
	fd = open(name, flags, 0600);
	if (fd < 0)
		err(1, "%s", name);
	return fd;
}

static uint64_t add_to_sum(uint64_t sum, const void *data, size_t length)
{
	for (const uint64_t *word = data; length; length -= 8, word++)
		sum = (sum ^ *word) * 0x100000001b3 + (sum >> 32);
	return sum;
}

static void sum_files(int count)
{
	static uint64_t buffer[8192];
	uint64_t sum = 0;
	ssize_t length;

	for (int i = 0; i < count; i++)
		for (int fd = open_file(i, O_RDONLY); (length = read(fd, buffer, sizeof(buffer))) > 0;)
			sum = add_to_sum(sum, buffer, length & ~7);
	printf("sum %lx\n", sum);
}

static void wait_for_all(int count)
{
	unsigned long goal[MAX_WORKERS + 1];

	for (int i = 0; i < count; i++)
		goal[i] = workers[i].begun + 1;
	for (int i = 0; i < count; i++)
		while (workers[i].ended < goal[i])
			pthread_cond_wait(&progress, &lock);
}

static void report(void)
{
	printf("counts %lu %lu %lu %lu\n", operations, bytes, errors, wrong);
}

static void serve(int count)
{
	char line[32];

	while (fgets(line, sizeof(line), stdin) && strcmp(line, "stop\n")) {
		pthread_mutex_lock(&lock);
		if (!strcmp(line, "any\n"))
			for (unsigned long before = operations; before == operations;)
				pthread_cond_wait(&progress, &lock);
		else if (!strcmp(line, "all\n"))
			wait_for_all(count);
		else if (!strcmp(line, "forget\n"))
			forgets++;
		report();
		pthread_mutex_unlock(&lock);
	}
}

static void run(uint64_t seed, int files)
{
	int count = files + (profile == MIXED);
	uint64_t sum = 0;

	file_size = profile == SMALL ? 32 << 10 : MAX_IO + (64 << 10);
	for (int i = 0; i < count; i++) {
		struct worker *w = &workers[i];

		w->random = (seed * (MAX_WORKERS + 1) + i + 1) * 0x9e3779b97f4a7c15;
		if (i < files) {
			w->buffered = profile == MIXED && i == files - 1;
			w->fd = open_file(i, O_RDWR | O_CREAT | O_EXCL | (w->buffered ? 0 : O_DIRECT));
			w->copy = calloc(1, file_size);
			w->buffer = aligned_alloc(4096, MAX_IO + 8192);
			if (!w->copy || !w->buffer || ftruncate(w->fd, file_size))
				err(1, "cannot prepare file %d", i);
		}
	}
	for (int i = 0; i < count; i++)
		if (pthread_create(&workers[i].thread, NULL, i < files ? move_data : change_names,
				   &workers[i]))
			errx(1, "cannot start a thread");
	serve(count);
	stopping = true;
	for (int i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);
	for (int i = 0; i < files; i++) {
		if (close(workers[i].fd))
			failed("close");
		sum = add_to_sum(sum, workers[i].copy, file_size);
	}
	report();
	printf("sum %lx\n", sum);
}

int verified(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "sum") && !chdir(argv[2])) {
		sum_files(atoi(argv[3]));
		return 0;
	}
	if (argc != 6 || strcmp(argv[1], "run") || atoi(argv[4]) > MAX_WORKERS)
		errx(2, "bad arguments");
	if (mkdir(argv[2], 0700) || chdir(argv[2]))
		err(1, "%s", argv[2]);
	profile = !strcmp(argv[5], "large") ? LARGE : !strcmp(argv[5], "small") ? SMALL : MIXED;
	run(strtoull(argv[3], NULL, 0), atoi(argv[4]));
	return 0;
}
