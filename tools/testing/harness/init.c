// SPDX-License-Identifier: GPL-2.0
/*
 * A guest's first process. It puts a tmpfs overlay on the lab's root, which
 * QEMU shares read-only, starts the agent there, and then reaps orphans.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void mount_at(const char *dir, const char *source, const char *type,
		     unsigned long flags, const char *options)
{
	mkdir(dir, 0755);
	if (mount(source, dir, type, flags, options))
		err(1, "mount %s", dir);
}

/* The names sort in the order of their dependencies. */
static void load_modules(void)
{
	glob_t found;

	if (glob("/*.ko", 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = open(found.gl_pathv[i], O_RDONLY);

		if (syscall(SYS_finit_module, fd, "", 0))
			err(1, "insmod %s", found.gl_pathv[i]);
		close(fd);
	}
}

int main(int argc, char **argv)
{
	pid_t agent;

	if (argc < 2)
		errx(1, "the kernel's command line must end with: -- AGENT");
	load_modules();
	mount_at("/lower", "root", "9p", MS_RDONLY,
		 "trans=virtio,version=9p2000.L,cache=loose,msize=512000");
	mount_at("/rw", "tmpfs", "tmpfs", 0, "mode=755");
	mkdir("/rw/upper", 0755);
	mkdir("/rw/work", 0755);
	mount_at("/new", "overlay", "overlay", 0,
		 "lowerdir=/lower,upperdir=/rw/upper,workdir=/rw/work");
	if (chdir("/new") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot("."))
		err(1, "switch root");
	mount_at("/dev", "devtmpfs", "devtmpfs", 0, NULL);
	mount_at("/dev/pts", "devpts", "devpts", 0, NULL);
	mount_at("/proc", "proc", "proc", 0, NULL);
	mount_at("/sys", "sysfs", "sysfs", 0, NULL);
	mount_at("/sys/kernel/debug", "debugfs", "debugfs", 0, NULL);
	mount_at("/run", "tmpfs", "tmpfs", 0, "mode=755");
	if (symlink("/proc/self/fd", "/dev/fd") ||
	    symlink("fd/0", "/dev/stdin") || symlink("fd/1", "/dev/stdout") ||
	    symlink("fd/2", "/dev/stderr"))
		err(1, "symlink in /dev");

	setenv("PATH", "/usr/sbin:/usr/bin", 1);
	setenv("HOME", "/root", 1);
	setenv("PYTHONPATH", "/src/tools/testing", 1);
	agent = fork();
	if (!agent) {
		execl(argv[argc - 1], "agent", NULL);
		err(1, "%s", argv[argc - 1]);
	}
	while (wait(NULL) != agent)
		;
	errx(1, "the agent died");
}
