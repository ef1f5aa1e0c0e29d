// SPDX-License-Identifier: GPL-2.0
/*
 * The one program that puts load on a mount.
 *
 *   load timed ...             repeats one operation, for benchmarks: timed.c
 *   load verified ...          I/O that checks itself, under faults: verified.c
 *   load worker                one system call for each line of input: worker.c
 *   load statfs COUNT PATH...  so many calls on each path at once; prints "ok"
 *                              or the name of an errno as each ends
 *   load occupy MIB            fills memory, and checks that it all comes back
 */
#include "load.h"

#include <sys/vfs.h>

static pthread_barrier_t start;

long list_directory(int fd, char *buffer, size_t size)
{
	long count = 0, length;

	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	lseek(fd, 0, SEEK_SET);
	while ((length = getdents64(fd, buffer, size)) > 0)
		for (long at = 0; at < length; at += ((struct dirent64 *)(buffer + at))->d_reclen)
			count++;
	return length ? -1 : count;
}

static void *call_statfs(void *path)
{
	struct statfs result;

	pthread_barrier_wait(&start);
	puts(statfs(path, &result) ? strerrorname_np(errno) : "ok");
	return NULL;
}

static int statfs_at_once(int each, int paths, char **path)
{
	pthread_t threads[each * paths];
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&start, NULL, each * paths);
	for (int i = 0; i < each * paths; i++)
		if ((errno = pthread_create(&threads[i], &small, call_statfs, path[i % paths])))
			err(1, "cannot start a thread");
	for (int i = 0; i < each * paths; i++)
		pthread_join(threads[i], NULL);
	return 0;
}

static int occupy(size_t count)
{
	volatile uint64_t *words = calloc(count, sizeof(*words));
	const uint64_t odd = 0x9e3779b97f4a7c15;

	for (size_t i = 0; i < count; i++)
		words[i] = i * odd;
	for (size_t i = 0; i < count; i++)
		if (words[i] != i * odd)
			errx(1, "word %zu changed", i);
	return 0;
}

int main(int argc, char **argv)
{
	const char *command = argc > 1 ? argv[1] : "";

	setlinebuf(stdout);
	if (!strcmp(command, "timed"))
		return timed(argc - 1, argv + 1);
	if (!strcmp(command, "verified"))
		return verified(argc - 1, argv + 1);
	if (!strcmp(command, "worker"))
		return worker();
	if (!strcmp(command, "statfs") && argc > 3 && atoi(argv[2]) > 0)
		return statfs_at_once(atoi(argv[2]), argc - 3, argv + 3);
	if (!strcmp(command, "occupy") && argc == 3)
		return occupy((atol(argv[2]) << 20) / sizeof(uint64_t));
	errx(2, "bad arguments");
}
