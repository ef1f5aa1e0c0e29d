/* SPDX-License-Identifier: GPL-2.0 */
#ifndef EXACT_H
#define EXACT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define KIB 1024
#define MIB (1024 * KIB)

/* Whether to make the files, or to check those that an earlier run made. */
extern bool creating;
extern size_t threshold;

/* The bytes at @offset of the endless pseudo-random stream number @stream. */
void fill(void *buffer, size_t length, uint64_t stream, uint64_t offset);
/* Exits, naming @what and the first wrong byte, unless the two are equal. */
void compare(const char *what, const void *found, const void *wanted, size_t length);

void buffered(void);
void direct(void);
void sweep(void);
void symlinks(void);
void directory(void);
void xattrs(void);
void acls(void);

#endif
