// SPDX-License-Identifier: GPL-2.0
/*
 * The files in /sys/kernel/debug/rdma_fault:
 *
 * counters    "NAME VALUE" lines, summed over all devices, past and present
 * violations  what the checker has found, one a line
 * control     takes one command for each write:
 *
 *   kill DEVICE               flush its QPs; fail posts and QP creation with EIO
 *   revive DEVICE
 *   event DEVICE NAME         raise a device or port event
 *   qp_event DEVICE NAME      break each of its QPs and raise the event there
 *   fail VERB SKIP TIMES ERRNO
 *   traits NAME=NUMBER...     what present and later devices are like
 *   dma SLOT|none             later devices are of drivers/, and have that PCI
 *                             device do their DMA
 *   track DEVICE              make it need mappings, which are counted and can fail
 *   bounce DEVICE             the same, and move each part of a page in a list
 *   node DEVICE NUMBER        put it on a NUMA node; undo that with -1 before it goes
 *   provoke DEVICE STEPS      misuse the verbs, to test the checker
 *   hold address|route        hold up the next such resolution
 *   heal                      revive every device, forget each "fail", end a "hold"
 *   zero                      clear the counters and the violations
 */
#include "fault.h"

#include <linux/debugfs.h>
#include <linux/seq_buf.h>
#include <linux/seq_file.h>

DEFINE_SPINLOCK(fault_lock);
DEFINE_MUTEX(fault_mutex);
struct fault_counters fault_count;
struct fault_gauges fault_gauge;

static const char *const verb_names[FAULT_NR_VERBS] = {
	[FAULT_POST_SEND] = "post_send",
	[FAULT_POST_CHAIN] = "post_chain",
	[FAULT_POST_RECV] = "post_recv",
	[FAULT_SEND_COMPLETION] = "send_completion",
	[FAULT_RECV_COMPLETION] = "recv_completion",
	[FAULT_POLL_CQ] = "poll_cq",
	[FAULT_ALLOC_PD] = "alloc_pd",
	[FAULT_CREATE_CQ] = "create_cq",
	[FAULT_CREATE_QP] = "create_qp",
	[FAULT_MODIFY_QP] = "modify_qp",
	[FAULT_STOP_QP] = "stop_qp",
	[FAULT_ALLOC_MR] = "alloc_mr",
	[FAULT_MAP_MR] = "map_mr",
	[FAULT_DEREG_MR] = "dereg_mr",
	[FAULT_MAP_PAGE] = "map_page",
	[FAULT_MAP_LIST] = "map_list",
	[FAULT_READ_RESPONSE] = "read_response",
};

static struct rule {
	u32 skip, times, error;
} rules[FAULT_NR_VERBS];
static u64 fired[FAULT_NR_VERBS];

static char violation_text[4096];
static struct seq_buf violations;
static struct dentry *directory;

/* Returns the error that this use of @verb must fail with, or zero. */
int __fault_inject(enum fault_verb verb)
{
	struct rule *rule = &rules[verb];

	lockdep_assert_held(&fault_lock);
	if (!rule->times)
		return 0;
	if (rule->skip) {
		rule->skip--;
		return 0;
	}
	rule->times--;
	fired[verb]++;
	fault_count.injected++;
	return -rule->error;
}

int fault_inject(enum fault_verb verb)
{
	guard(spinlock_irqsave)(&fault_lock);
	return __fault_inject(verb);
}

int fault_refuse_limit(void)
{
	guard(spinlock_irqsave)(&fault_lock);
	fault_count.refused_limit++;
	return -EINVAL;
}

void fault_violation(struct fault_device *dev, const char *fmt, ...)
{
	char text[128];
	va_list args;

	lockdep_assert_held(&fault_lock);
	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	fault_count.violations++;
	seq_buf_printf(&violations, "%s: %s\n", dev->ib->name, text);
	pr_notice_ratelimited("%s: %s\n", dev->ib->name, text);
}

static int set_rule(const char *args)
{
	struct rule rule;
	char name[32];
	int verb;

	if (sscanf(args, "%31s %u %u %u", name, &rule.skip, &rule.times, &rule.error) != 4 ||
	    !rule.error || rule.error > MAX_ERRNO)
		return -EINVAL;
	verb = match_string(verb_names, FAULT_NR_VERBS, name);
	if (verb < 0)
		return verb;
	guard(spinlock_irqsave)(&fault_lock);
	rules[verb] = rule;
	return 0;
}

static int set_traits(char *args)
{
	struct fault_traits traits = {};

	while (args) {
		const char *word = strsep(&args, " ");

#define SCAN_TRAIT(name) sscanf(word, #name "=%u", &traits.name) == 1 ||
		if (!(FAULT_TRAITS(SCAN_TRAIT) false))
			return -EINVAL;
	}
	fault_set_traits(&traits);
	return 0;
}

static int heal(void)
{
	fault_revive_all();
	fault_release_resolution();
	guard(spinlock_irqsave)(&fault_lock);
	memset(rules, 0, sizeof(rules));
	return 0;
}

static int zero(void)
{
	guard(spinlock_irqsave)(&fault_lock);
	memset(&fault_count, 0, sizeof(fault_count));
	memset(fired, 0, sizeof(fired));
	seq_buf_clear(&violations);
	return 0;
}

static int run_on_device(const char *command, char *args)
{
	struct fault_device *dev = fault_device_get(strsep(&args, " "));
	const char *name = args ?: "";
	int err = 0;

	if (!dev)
		return -ENODEV;
	if (!strcmp(command, "kill"))
		fault_kill(dev);
	else if (!strcmp(command, "revive"))
		WRITE_ONCE(dev->dead, false);
	else if (!strcmp(command, "event"))
		err = fault_device_event(dev, name);
	else if (!strcmp(command, "qp_event"))
		err = fault_qp_event(dev, name);
	else if (!strcmp(command, "track"))
		err = fault_imitate_mappings(dev, false);
	else if (!strcmp(command, "bounce"))
		err = fault_imitate_mappings(dev, true);
	else if (!strcmp(command, "node"))
		err = fault_set_node(dev, name);
	else if (!strcmp(command, "provoke"))
		err = fault_provoke(dev, name);
	else
		err = -EINVAL;
	ib_device_put(dev->ib);
	return err;
}

static int run(char *args)
{
	const char *command = strsep(&args, " ");

	if (!args) {
		if (!strcmp(command, "heal"))
			return heal();
		return strcmp(command, "zero") ? -EINVAL : zero();
	}
	if (!strcmp(command, "fail"))
		return set_rule(args);
	if (!strcmp(command, "hold"))
		return fault_hold_resolution(args);
	if (!strcmp(command, "traits"))
		return set_traits(args);
	if (!strcmp(command, "dma"))
		return fault_use_dma(args);
	return run_on_device(command, args);
}

static ssize_t control_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	char line[512] = {};

	if (len >= sizeof(line))
		return -EINVAL;
	if (copy_from_user(line, from, len))
		return -EFAULT;
	return run(strim(line)) ?: len;
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.write = control_write,
};

static int counters_show(struct seq_file *file, void *unused)
{
	guard(spinlock_irqsave)(&fault_lock);
#define SHOW_COUNTER(name) seq_printf(file, #name " %llu\n", fault_count.name);
#define SHOW_GAUGE(name) seq_printf(file, #name " %llu\n", fault_gauge.name);
	FAULT_COUNTERS(SHOW_COUNTER)
	FAULT_GAUGES(SHOW_GAUGE)
	for (int verb = 0; verb < FAULT_NR_VERBS; verb++)
		seq_printf(file, "failed_%s %llu\n", verb_names[verb], fired[verb]);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(counters);

static int violations_show(struct seq_file *file, void *unused)
{
	guard(spinlock_irqsave)(&fault_lock);
	seq_write(file, violation_text, seq_buf_used(&violations));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(violations);

static int __init fault_init(void)
{
	int err;

	seq_buf_init(&violations, violation_text, sizeof(violation_text));
	err = fault_watch_devices();
	if (err)
		return err;
	directory = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("control", 0200, directory, NULL, &control_fops);
	debugfs_create_file("counters", 0400, directory, NULL, &counters_fops);
	debugfs_create_file("violations", 0400, directory, NULL, &violations_fops);
	return 0;
}

/* Each wrapped device pins the module, so none is left by now. */
static void __exit fault_exit(void)
{
	debugfs_remove(directory);
	fault_release_resolution();
	fault_unwatch_devices();
	fault_drop_dma();
	cancel_work_sync(&fault_doom_work);
}

module_init(fault_init);
module_exit(fault_exit);
MODULE_DESCRIPTION("Breaks, counts and checks soft RDMA verbs, for tests");
MODULE_LICENSE("GPL");
