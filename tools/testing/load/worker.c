// SPDX-License-Identifier: GPL-2.0
/*
 * Makes system calls on a mount, one for each line of input, so that a test
 * need not start a process for each. Answers each with a line: the result, or
 * the name of an errno. Files hold the pattern that worker.py also knows.
 *
 *   read PATH OFFSET LENGTH    O_DIRECT; the count, or "corrupt"
 *   recheck                    whether the last read's buffer is still right
 *   write PATH OFFSET LENGTH   O_DIRECT; the count
 *   readlink PATH              the target
 *   list PATH                  the number of entries, from the server
 *   getxattr PATH SIZE 0 NAME  "x" and the value in hex; for SIZE 0, its length
 *   listxattr PATH SIZE        the same
 *   churn FOLDER               reads, writes and lists for ever, whatever fails
 *   kill FOLDER MICROSECONDS   kills a child that lists it, so long after it began
 */
#include "load.h"

#include <signal.h>
#include <sys/wait.h>
#include <sys/xattr.h>

static char buffer[4 << 20] __attribute__((aligned(4096)));
static long read_offset, read_length;

static char pattern(long offset)
{
	return offset % 251 + offset / 4096;
}

static void print_result(long result)
{
	if (result < 0)
		puts(strerrorname_np(errno));
	else
		printf("%ld\n", result);
}

static void print_bytes(long result, long size)
{
	if (result < 0 || !size)
		return print_result(result);
	putchar('x');
	for (long i = 0; i < result; i++)
		printf("%02hhx", buffer[i]);
	putchar('\n');
}

static void print_read(void)
{
	for (long i = 0; i < read_length; i++) {
		if (buffer[i] != pattern(read_offset + i)) {
			puts("corrupt");
			return;
		}
	}
	print_result(read_length);
}

static long transfer(const char *path, int mode, long offset, long length)
{
	int fd = open(path, mode | O_DIRECT);
	long result;

	if (fd < 0)
		return -1;
	if (mode == O_RDONLY)
		result = pread(fd, buffer, length, offset);
	else
		result = pwrite(fd, buffer, length, offset);
	close(fd);
	return result;
}

static long list(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY);
	long count = fd < 0 ? -1 : list_directory(fd, buffer, 32768);
	int error = errno;

	close(fd);
	errno = error;
	return count;
}

/* READDIR is synchronous and offers a chunk, so the server can still reach an abandoned one. */
static void kill_lister(const char *path, long delay)
{
	int started[2], status;
	pid_t child;

	if (pipe(started) || (child = fork()) < 0)
		err(1, "cannot start a child");
	close(started[1]);
	if (!child) {
		for (int fd = open(path, O_RDONLY); list_directory(fd, buffer, 32768) >= 0;)
			;
		err(1, "%s", path);
	}
	/* This returns when the child has closed its end too. */
	if (read(started[0], &status, 1) || close(started[0]))
		err(1, "pipe");
	usleep(delay);
	kill(child, SIGKILL);
	puts(waitpid(child, &status, 0) > 0 && WIFSIGNALED(status) ? "killed" : "failed");
}

static void churn(const char *folder)
{
	char file[300], entries[300];

	snprintf(file, sizeof(file), "%s/file", folder);
	snprintf(entries, sizeof(entries), "%s/entries", folder);
	for (;;) {
		transfer(file, O_RDONLY, 0, 100);
		transfer(file, O_RDONLY, 0, 6001);
		transfer(file, O_WRONLY, 0, 1501);
		transfer(file, O_RDONLY, 0, 1200);
		list(entries);
	}
}

static void obey(const char *verb, const char *path, long first, long second, const char *name)
{
	if (!strcmp(verb, "read")) {
		memset(buffer, 0, second);
		read_offset = first;
		read_length = transfer(path, O_RDONLY, first, second);
		print_read();
	} else if (!strcmp(verb, "recheck")) {
		print_read();
	} else if (!strcmp(verb, "write")) {
		for (long i = 0; i < second; i++)
			buffer[i] = pattern(first + i);
		print_result(transfer(path, O_WRONLY, first, second));
	} else if (!strcmp(verb, "readlink")) {
		int length = readlink(path, buffer, sizeof(buffer));

		if (length < 0)
			print_result(length);
		else
			printf("%.*s\n", length, buffer);
	} else if (!strcmp(verb, "list")) {
		print_result(list(path));
	} else if (!strcmp(verb, "getxattr")) {
		print_bytes(getxattr(path, name, buffer, first), first);
	} else if (!strcmp(verb, "listxattr")) {
		print_bytes(listxattr(path, buffer, first), first);
	} else if (!strcmp(verb, "churn")) {
		churn(path);
	} else if (!strcmp(verb, "kill")) {
		kill_lister(path, first);
	} else {
		errx(1, "unknown command: %s", verb);
	}
}

int worker(void)
{
	char line[1024];

	while (fgets(line, sizeof(line), stdin)) {
		char verb[16] = "", path[256] = "", name[256] = "";
		long first = 0, second = 0;

		sscanf(line, "%15s %255s %ld %ld %255s", verb, path, &first, &second, name);
		obey(verb, path, first, second, name);
	}
	return 0;
}
