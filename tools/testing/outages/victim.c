// SPDX-License-Identifier: GPL-2.0
/*
 * victim DIR: kills processes in the middle of their calls.
 *
 * Each line of input is a number of microseconds. A child reads DIR over and
 * over, and dies that long after it began. READDIR is synchronous and offers a
 * chunk, so the kill abandons a call whose memory the server can still reach.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void read_for_ever(const char *path, int started)
{
	static char buffer[32768];

	close(started);
	for (int fd = open(path, O_RDONLY | O_DIRECTORY);;) {
		ssize_t length;

		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
		lseek(fd, 0, SEEK_SET);
		while ((length = getdents64(fd, buffer, sizeof(buffer))) > 0)
			;
		if (length < 0)
			err(1, "%s", path);
	}
}

int main(int argc, char **argv)
{
	unsigned int delay;

	if (argc != 2)
		errx(2, "bad arguments");
	while (scanf("%u", &delay) == 1) {
		int started[2], status;
		pid_t child;
		char byte;

		if (pipe(started) || (child = fork()) < 0)
			err(1, "cannot start a child");
		if (!child)
			read_for_ever(argv[1], started[1]);
		close(started[1]);
		if (read(started[0], &byte, 1))
			err(1, "pipe");
		close(started[0]);
		usleep(delay);
		kill(child, SIGKILL);
		if (waitpid(child, &status, 0) < 0 || !WIFSIGNALED(status))
			errx(1, "the child failed before it was killed");
		puts("killed");
		fflush(stdout);
	}
	return 0;
}
