// SPDX-License-Identifier: GPL-2.0
/*
 * Provokes what retranslate.c mends. While it loads, it patches a branch `flips` times, which
 * processor 1 takes all the while. Load it on processor 0.
 */
#include <linux/jump_label.h>
#include <linux/kthread.h>
#include <linux/module.h>

static unsigned int flips;
module_param(flips, uint, 0);

static DEFINE_STATIC_KEY_FALSE(key);
static atomic_t laps[2];

static int take_branch(void *unused)
{
	while (!kthread_should_stop()) {
		if (static_branch_unlikely(&key))
			atomic_inc(&laps[true]);
		else
			atomic_inc(&laps[false]);
		cond_resched();
	}
	return 0;
}

static int __init patch_race_init(void)
{
	struct task_struct *runner = kthread_run_on_cpu(take_branch, NULL, 1, "patch_race/%u");

	if (IS_ERR(runner))
		return PTR_ERR(runner);
	for (bool on = true; flips--; on = !on) {
		if (on)
			static_branch_enable(&key);
		else
			static_branch_disable(&key);
		/* One whole lap, or the next patch would hide a stale translation of this one. */
		atomic_set(&laps[on], 0);
		while (atomic_read(&laps[on]) < 2)
			cond_resched();
	}
	return kthread_stop(runner);
}
module_init(patch_race_init);

static void __exit patch_race_exit(void)
{
}
module_exit(patch_race_exit);

MODULE_DESCRIPTION("Patches code while another processor runs it");
MODULE_LICENSE("GPL");
