// SPDX-License-Identifier: GPL-2.0
/*
 * Makes an emulated x86 processor run the code that is in memory.
 *
 * The kernel patches running code, as for a tracepoint, by way of a passing int3. QEMU drops its
 * translation of the code just before each store. If another processor translates it again in
 * between, the int3 stays for good, though memory has none, and the kernel oopses on it. No real
 * processor does that. An int3 that is in memory still oopses.
 */
#include <linux/kdebug.h>
#include <linux/module.h>
#include <linux/pgtable.h>
#include <asm/text-patching.h>

static unsigned int repairs;
module_param(repairs, uint, 0444);

/* Any store drops the translation. This one is atomic, so that it cannot undo a new patch. */
static void touch(u8 *code)
{
	unsigned long cr0 = read_cr0();
	unsigned int level;
	pte_t *entry = lookup_address((unsigned long)code, &level);
	bool was_dirty = pte_flags(ptep_get(entry)) & _PAGE_DIRTY;

	asm volatile("mov %1, %%cr0; lock orb $0, %0; mov %2, %%cr0"
		     : "+m"(*code)
		     : "r"(cr0 & ~X86_CR0_WP), "r"(cr0)
		     : "cc", "memory");
	/* The kernel takes a read-only page that is dirty for a shadow stack. */
	if (!was_dirty)
		clear_bit(_PAGE_BIT_DIRTY, (unsigned long *)entry);
}

static int on_trap(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;
	u8 *code;

	if (event != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;
	code = (u8 *)regs->ip - INT3_INSN_SIZE;
	if (READ_ONCE(*code) == INT3_INSN_OPCODE)
		return NOTIFY_DONE;
	touch(code);
	regs->ip = (unsigned long)code;
	repairs++;
	return NOTIFY_STOP;
}

static struct notifier_block traps = { .notifier_call = on_trap };

static int __init retranslate_init(void)
{
	return register_die_notifier(&traps);
}
module_init(retranslate_init);

MODULE_DESCRIPTION("Drops QEMU's stale translations of patched code");
MODULE_LICENSE("GPL");
