/* SPDX-License-Identifier: GPL-2.0 */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Reads a whole directory from the server, and returns its number of entries or -1. */
long list_directory(int fd, char *buffer, size_t size);

/* The commands. Their arguments begin with their own name. */
int timed(int argc, char **argv);
int verified(int argc, char **argv);
int worker(void);
