// SPDX-License-Identifier: GPL-2.0
/* Usage: occupy MIB. Fills that much memory, then checks that it all comes back. */
#include <err.h>
#include <stdint.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	size_t count = argc == 2 ? (atol(argv[1]) << 20) / sizeof(uint64_t) : 0;
	volatile uint64_t *words = calloc(count, sizeof(uint64_t));
	const uint64_t odd = 0x9e3779b97f4a7c15;

	if (!count || !words)
		errx(2, "usage: occupy MIB");
	for (size_t i = 0; i < count; i++)
		words[i] = i * odd;
	for (size_t i = 0; i < count; i++)
		if (words[i] != i * odd)
			errx(1, "word %zu changed", i);
	return 0;
}
