// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: statfs COUNT PATH...
 *
 * Makes COUNT calls of statfs on each path at once, and prints "ok" or the name
 * of an errno as each ends.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

static pthread_barrier_t start;

static void *call(void *path)
{
	struct statfs result;

	pthread_barrier_wait(&start);
	puts(statfs(path, &result) ? strerrorname_np(errno) : "ok");
	return NULL;
}

int main(int argc, char **argv)
{
	int count = argc > 2 ? atoi(argv[1]) * (argc - 2) : 0;
	pthread_t *threads = calloc(count, sizeof(*threads));
	pthread_attr_t small;

	if (count <= 0 || !threads)
		errx(2, "bad arguments");
	setlinebuf(stdout);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++)
		if ((errno = pthread_create(&threads[i], &small, call, argv[2 + i % (argc - 2)])))
			err(1, "cannot start a thread");
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
