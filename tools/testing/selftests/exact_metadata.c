// SPDX-License-Identifier: GPL-2.0
/* The parts of exact whose large messages are not READs or WRITEs. */
#include <arpa/inet.h>
#include <dirent.h>
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/nfs4.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "exact.h"

#define ENTRIES 400
#define FIRST_UID 10000
#define POSIX_ACL "system.posix_acl_access"
#define NFS4_ACL "system.nfs4_acl"

static char found[64 * KIB] __attribute__((aligned(4)));
static char wanted[64 * KIB] __attribute__((aligned(4)));

static void letters(char *text, size_t length, uint64_t stream)
{
	fill(text, length, stream, 0);
	for (size_t i = 0; i < length; i++)
		text[i] = 'a' + (unsigned char)text[i] % 26;
	text[length] = 0;
}

static void touch(const char *name)
{
	if (mknod(name, S_IFREG | 0600, 0))
		err(1, "create %s", name);
}

static void check_value(const char *name, ssize_t length, size_t wanted_length)
{
	if (length < 0)
		err(1, "%s", name);
	if ((size_t)length != wanted_length)
		errx(1, "%s: %zd bytes, not %zu", name, length, wanted_length);
	compare(name, found, wanted, length);
}

void symlinks(void)
{
	static const size_t lengths[] = { 1, 802, 1023, 3801, 3902, 4003, 4095 };
	char name[32];

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		snprintf(name, sizeof(name), "symlink-%zu", lengths[i]);
		letters(wanted, lengths[i], lengths[i]);
		if (!creating)
			check_value(name, readlink(name, found, sizeof(found)), lengths[i]);
		else if (symlink(wanted, name))
			err(1, "%s", name);
	}
}

static const char *entry_name(unsigned int number)
{
	letters(wanted + sprintf(wanted, "%03u-", number), 251 - number % 100, number);
	return wanted;
}

void directory(void)
{
	bool seen[ENTRIES] = {};
	unsigned int count = 0;
	struct dirent *entry;
	DIR *dir;

	if ((creating && mkdir("directory", 0755)) || chdir("directory"))
		err(1, "directory");
	if (creating) {
		while (count < ENTRIES)
			touch(entry_name(count++));
	} else {
		dir = opendir(".");
		while (dir && (errno = 0, entry = readdir(dir))) {
			unsigned int number = atoi(entry->d_name);

			if (entry->d_name[0] == '.')
				continue;
			if (number >= ENTRIES || seen[number] ||
			    strcmp(entry->d_name, entry_name(number)))
				errx(1, "directory: stray entry %s", entry->d_name);
			seen[number] = true;
			count++;
		}
		if (errno || closedir(dir))
			err(1, "read directory");
		if (count != ENTRIES)
			errx(1, "directory: %u entries, not %u", count, ENTRIES);
	}
	if (chdir(".."))
		err(1, "..");
}

/* The names are long, so that their list is no inline reply either. */
void xattrs(void)
{
	static const size_t sizes[] = { 0, 1, 1022, 3803, 4096, 4901, 5121, 30002, 64 * KIB };
	const size_t count = 30, name_length = 250;
	char name[256];
	ssize_t length;

	if (creating)
		touch("xattrs");
	for (size_t i = 0; i < count; i++) {
		size_t size = i < ARRAY_SIZE(sizes) ? sizes[i] : i;

		letters(name + sprintf(name, "user.%02zu", i), name_length - 7, i);
		fill(wanted, size, i, 0);
		if (creating) {
			if (setxattr("xattrs", name, wanted, size, 0))
				err(1, "set %s", name);
			continue;
		}
		check_value(name, getxattr("xattrs", name, found, sizeof(found)), size);
		length = listxattr("xattrs", found, sizeof(found));
		if (length < 0)
			err(1, "list xattrs");
		for (char *at = found; strcmp(at, name); at += strlen(at) + 1)
			if (at >= found + length)
				errx(1, "the list of xattrs lacks %s", name);
	}
}

static unsigned int permissions(unsigned int user)
{
	return user * 5 % 7 + 1;
}

static uint32_t nfs4_mask(unsigned int mode)
{
	return (mode & ACL_READ ? NFS4_ACE_READ_DATA : 0) |
	       (mode & ACL_WRITE ? NFS4_ACE_WRITE_DATA | NFS4_ACE_APPEND_DATA : 0) |
	       (mode & ACL_EXECUTE ? NFS4_ACE_EXECUTE : 0);
}

static uint32_t *put_ace(uint32_t *at, unsigned int mode, const char *who)
{
	*at++ = htonl(NFS4_ACE_ACCESS_ALLOWED_ACE_TYPE);
	*at++ = 0;
	*at++ = htonl(nfs4_mask(mode));
	*at++ = htonl(strlen(who));
	at[strlen(who) / 4] = 0;
	memcpy(at, who, strlen(who));
	return at + (strlen(who) + 3) / 4;
}

/* The server adds entries for the group and others, and rights to read attributes. */
static void nfs4_acl(const char *name, unsigned int users)
{
	uint32_t *words = (uint32_t *)found, *at = (uint32_t *)wanted;
	char who[16];
	size_t size;

	*at++ = htonl(users + (creating ? 1 : 3));
	at = put_ace(at, 7, "OWNER@");
	for (unsigned int user = 0; user < users; user++) {
		sprintf(who, "%u", FIRST_UID + user);
		at = put_ace(at, permissions(user), who);
	}
	size = (char *)at - wanted;
	if (creating) {
		if (setxattr(name, NFS4_ACL, wanted, size, 0))
			err(1, "set %s", name);
		return;
	}
	if (getxattr(name, NFS4_ACL, found, sizeof(found)) < (ssize_t)size)
		err(1, "get %s", name);
	/* Each entry so far has six words, and the third is its mask. */
	for (unsigned int ace = 0; ace <= users; ace++)
		words[1 + 6 * ace + 2] &= htonl(nfs4_mask(7));
	compare(name, found, wanted, size);
}

static struct posix_acl_xattr_entry posix_entry(int tag, unsigned int mode, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag), htole16(mode), htole32(id) };
}

static void posix_acl(const char *name, unsigned int users)
{
	struct posix_acl_xattr_header *header = (void *)wanted;
	struct posix_acl_xattr_entry *at = (void *)(header + 1);
	size_t size;

	header->a_version = htole32(POSIX_ACL_XATTR_VERSION);
	*at++ = posix_entry(ACL_USER_OBJ, 7, ACL_UNDEFINED_ID);
	for (unsigned int user = 0; user < users; user++)
		*at++ = posix_entry(ACL_USER, permissions(user), FIRST_UID + user);
	*at++ = posix_entry(ACL_GROUP_OBJ, 0, ACL_UNDEFINED_ID);
	*at++ = posix_entry(ACL_MASK, 7, ACL_UNDEFINED_ID);
	*at++ = posix_entry(ACL_OTHER, 0, ACL_UNDEFINED_ID);
	size = (char *)at - wanted;
	if (!creating)
		check_value(name, getxattr(name, POSIX_ACL, found, sizeof(found)), size);
	else if (setxattr(name, POSIX_ACL, wanted, size, 0))
		err(1, "set %s", name);
}

/* The same rights in NFSv4's form or in POSIX's, whichever this end speaks. */
void acls(void)
{
	/* Even over TCP, Linux moves no NFSv3 ACL whose message exceeds a page. */
	static const unsigned int users[] = { 7, 165, 205, 320 };
	bool nfs4 = getxattr(".", NFS4_ACL, NULL, 0) >= 0;
	char name[32];

	for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
		snprintf(name, sizeof(name), "acl-%u", users[i]);
		if (creating)
			touch(name);
		(nfs4 ? nfs4_acl : posix_acl)(name, users[i]);
	}
}
