// SPDX-License-Identifier: GPL-2.0
/*
 * Runs commands in a guest for agent.py, over a virtio serial port.
 *
 * Each request gets a thread, so one that hangs in the kernel blocks no other.
 * Both directions carry frames: a struct frame, then its payload.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum kind {
	RUN = 'r',	/* payload: a shell command */
	INPUT = 'i',	/* payload: bytes for the job's stdin; none closes it */
	SIGNAL = 'k',	/* payload: one byte, a signal for the job's group */
	READ = 'g',	/* payload: a path */
	WRITE = 'p',	/* payload: a path, a NUL, the contents */
	STDOUT = 'o',
	STDERR = 'e',
	EXIT = 'x',	/* payload: an exit status or an errno, in 32 bits */
};

struct frame {
	uint32_t id, kind, length;
};

struct job {
	struct frame frame;
	struct job *next;
	pid_t pid;
	int input, output[2];
	char payload[];
};

static int port;
static pthread_mutex_t port_lock = PTHREAD_MUTEX_INITIALIZER;
static struct job *running;
static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;

static bool write_all(int fd, const void *data, size_t length)
{
	while (length) {
		ssize_t done = write(fd, data, length);

		if (done < 0)
			return false;
		data += done;
		length -= done;
	}
	return true;
}

static void receive(void *data, size_t length)
{
	while (length) {
		ssize_t done = read(port, data, length);

		if (done < 0)
			err(1, "read from the host");
		if (!done)	/* The host's end is not open yet. */
			usleep(10000);
		data += done;
		length -= done;
	}
}

static void reply(uint32_t id, enum kind kind, const void *data, size_t length)
{
	struct frame frame = { id, kind, length };

	pthread_mutex_lock(&port_lock);
	if (!write_all(port, &frame, sizeof(frame)) || !write_all(port, data, length))
		err(1, "write to the host");
	pthread_mutex_unlock(&port_lock);
}

static ssize_t forward(struct job *job, int fd, enum kind kind)
{
	char buffer[32768];
	ssize_t length = read(fd, buffer, sizeof(buffer));

	if (length > 0)
		reply(job->frame.id, kind, buffer, length);
	return length;
}

static void *finish(struct job *job, int32_t status)
{
	reply(job->frame.id, EXIT, &status, sizeof(status));
	free(job);
	return NULL;
}

static void *read_file(void *arg)
{
	struct job *job = arg;
	int fd = open(job->payload, O_RDONLY | O_CLOEXEC), error;
	ssize_t length;

	if (fd < 0)
		return finish(job, errno);
	while ((length = forward(job, fd, STDOUT)) > 0)
		;
	error = length ? errno : 0;
	close(fd);
	return finish(job, error);
}

static void *write_file(void *arg)
{
	struct job *job = arg;
	size_t skip = strlen(job->payload) + 1;
	int fd = open(job->payload, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	int error = 0;

	if (fd < 0)
		return finish(job, errno);
	if (!write_all(fd, job->payload + skip, job->frame.length - skip))
		error = errno;
	if (close(fd) && !error)
		error = errno;
	return finish(job, error);
}

/* A job ends when its shell does, even if a daemon keeps the pipes open. */
static void *watch(void *arg)
{
	static const enum kind kinds[] = { STDOUT, STDERR };
	struct job *job = arg, **link;
	struct pollfd fds[] = {
		{ job->output[0], POLLIN },
		{ job->output[1], POLLIN },
		{ pidfd_open(job->pid, 0), POLLIN },
	};
	int status;

	do {
		poll(fds, 3, -1);
		for (int i = 0; i < 2; i++)
			if (fds[i].revents && !forward(job, fds[i].fd, kinds[i]))
				fds[i].fd = -1;
	} while (!fds[2].revents);
	for (int i = 0; i < 2; i++) {
		while (forward(job, job->output[i], kinds[i]) > 0)
			;
		close(job->output[i]);
	}
	close(fds[2].fd);

	pthread_mutex_lock(&running_lock);
	for (link = &running; *link != job; link = &(*link)->next)
		;
	*link = job->next;
	pthread_mutex_unlock(&running_lock);
	close(job->input);
	waitpid(job->pid, &status, 0);
	return finish(job, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void spawn(struct job *job)
{
	char *argv[] = { "sh", "-ec", job->payload, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attr;
	int pipes[3][2];
	sigset_t all;

	posix_spawn_file_actions_init(&actions);
	for (int fd = 0; fd < 3; fd++) {
		if (pipe2(pipes[fd], O_CLOEXEC))
			err(1, "pipe");
		posix_spawn_file_actions_adddup2(&actions, pipes[fd][fd > 0], fd);
	}
	sigfillset(&all);
	posix_spawnattr_init(&attr);
	posix_spawnattr_setsigdefault(&attr, &all);
	posix_spawnattr_setflags(&attr, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
	errno = posix_spawn(&job->pid, "/bin/sh", &actions, &attr, argv, environ);
	if (errno)
		err(1, "spawn");
	posix_spawn_file_actions_destroy(&actions);
	for (int fd = 0; fd < 3; fd++)
		close(pipes[fd][fd > 0]);
	job->input = pipes[0][1];
	for (int i = 0; i < 2; i++) {
		job->output[i] = pipes[i + 1][0];
		fcntl(job->output[i], F_SETFL, O_NONBLOCK);
	}
	pthread_mutex_lock(&running_lock);
	job->next = running;
	running = job;
	pthread_mutex_unlock(&running_lock);
}

static void control(struct job *request)
{
	struct job *job;

	pthread_mutex_lock(&running_lock);
	for (job = running; job && job->frame.id != request->frame.id; job = job->next)
		;
	if (job && request->frame.kind == SIGNAL) {
		kill(-job->pid, request->payload[0]);
	} else if (job && request->frame.length) {
		write_all(job->input, request->payload, request->frame.length);
	} else if (job) {
		close(job->input);
		job->input = -1;
	}
	pthread_mutex_unlock(&running_lock);
	free(request);
}

static void in_thread(void *(*function)(void *), struct job *job)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, function, job);
	if (errno)
		err(1, "thread");
	pthread_detach(thread);
}

int main(void)
{
	glob_t found;

	signal(SIGPIPE, SIG_IGN);
	while (glob("/dev/vport*p1", 0, NULL, &found) ||
	       (port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC)) < 0)
		usleep(10000);
	for (;;) {
		struct frame frame;
		struct job *job;

		receive(&frame, sizeof(frame));
		job = calloc(1, sizeof(*job) + frame.length + 1);
		if (!job)
			err(1, "calloc");
		job->frame = frame;
		receive(job->payload, frame.length);
		switch (frame.kind) {
		case RUN:
			spawn(job);
			in_thread(watch, job);
			break;
		case READ:
			in_thread(read_file, job);
			break;
		case WRITE:
			in_thread(write_file, job);
			break;
		default:
			control(job);
		}
	}
}
