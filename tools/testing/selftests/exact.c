// SPDX-License-Identifier: GPL-2.0
/*
 * Makes files whose every byte follows from their names, or verifies them.
 *
 * Usage: exact create|verify DIRECTORY INLINE_THRESHOLD PART...
 *
 * Create through a mount and verify on the server, or the reverse, or remount
 * in between: then no cache can stand in for the transport.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exact.h"

static const struct {
	const char *name;
	void (*run)(void);
} parts[] = {
	{ "buffered", buffered },
	{ "direct", direct },
	{ "sweep", sweep },
	{ "symlinks", symlinks },
	{ "directory", directory },
	{ "xattrs", xattrs },
	{ "acls", acls },
};

bool creating;
size_t threshold;

void fill(void *buffer, size_t length, uint64_t stream, uint64_t offset)
{
	while (length) {
		uint64_t word = (offset / 8 + (stream << 32) + 1) * 0x9e3779b97f4a7c15;
		size_t skip = offset % 8, step = length < 8 - skip ? length : 8 - skip;

		word ^= word >> 29;
		if (step == 8)
			memcpy(buffer, &word, 8);
		else
			memcpy(buffer, (char *)&word + skip, step);
		buffer += step;
		offset += step;
		length -= step;
	}
}

void compare(const char *what, const void *found, const void *wanted, size_t length)
{
	const unsigned char *a = found, *b = wanted;
	size_t at = 0;

	if (!memcmp(a, b, length))
		return;
	while (a[at] == b[at])
		at++;
	errx(1, "%s: byte %zu of %zu is %#x, not %#x", what, at, length, a[at], b[at]);
}

int main(int argc, char **argv)
{
	if (argc < 5 || (strcmp(argv[1], "create") && strcmp(argv[1], "verify")))
		errx(2, "usage: exact create|verify DIRECTORY INLINE_THRESHOLD PART...");
	creating = !strcmp(argv[1], "create");
	threshold = atoi(argv[3]);
	if (threshold < KIB || threshold > 64 * KIB)
		errx(2, "an inline threshold lies between 1024 and 65536");
	if ((creating && mkdir(argv[2], 0755) && errno != EEXIST) || chdir(argv[2]))
		err(1, "%s", argv[2]);

	for (int arg = 4; arg < argc; arg++) {
		size_t i = 0;

		while (strcmp(parts[i].name, argv[arg]))
			if (++i == ARRAY_SIZE(parts))
				errx(2, "no part is called %s", argv[arg]);
		parts[i].run();
	}
	return 0;
}
