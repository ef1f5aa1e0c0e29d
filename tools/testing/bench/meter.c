// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts an x86-64 guest's instructions by their function
 * and by what they run on behalf of. The guest cannot notice it.
 *
 * Its one argument is table=PATH, a file that it shares with meter.py. That
 * lists the functions, and says what each of the flags and columns means.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Debian does not ship qemu-plugin.h. The arrays are GLib's. */
struct translation;
struct instruction;
struct array {
	void *data;
	unsigned int len;
};
struct register_name {
	void *handle;
	const char *name, *feature;
};
enum { NO_REGISTERS, READS_REGISTERS };
enum { STORES = 2 };

struct array *g_byte_array_new(void);
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *bytes);
void qemu_plugin_register_vcpu_init_cb(uint64_t id, void (*call)(uint64_t, unsigned int));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t, struct translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *tb, void (*call)(unsigned int, void *),
					  int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *insn,
				      void (*call)(unsigned int, uint32_t, uint64_t, void *),
				      int flags, int accesses, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct translation *tb);
size_t qemu_plugin_tb_n_insns(const struct translation *tb);
struct instruction *qemu_plugin_tb_get_insn(const struct translation *tb, size_t index);
size_t qemu_plugin_insn_data(const struct instruction *insn, void *to, size_t len);

int qemu_plugin_version = 4;

enum {
	PROVIDER = 1 << 0,
	HOST = 1 << 1,
	TRANSPORT = 1 << 2,
	HELPER = 1 << 3,
	LOCK = 1 << 4,
	UNLOCK = 1 << 5,
	CLIENT = 1 << 6,
	SERVER = 1 << 7,
	POLLER = 1 << 8,
	SENDER = 1 << 9,
	TAKES_BUSY = 1 << 10,
	ENDS_BUSY = 1 << 11,
};

#define COLUMNS 9
#define FUNCTIONS (1 << 19)
#define LINES (1 << 16)
#define STACKS (1 << 14)
#define STACK_SHIFT 14
#define FRAMES 32
#define LOCKS 8

static struct {
	/* Nothing is counted while this is zero. */
	uint64_t generation, count;
	struct {
		uint64_t address, atomic_writes, writer;
	} lines[LINES];
	struct function {
		uint64_t address, flags, instructions[COLUMNS];
	} functions[FUNCTIONS];
} *table;

struct block {
	uint64_t address, instructions, generation;
	struct function *function;
};

/* What is known of a thread, or of an interrupt's stack. */
static struct stack {
	uint64_t key, generation;
	/* The calls that changed PROVIDER, POLLER or SENDER for all that they call. */
	struct {
		uint64_t pointer, flags;
	} frames[FRAMES];
	int depth, held;
	uint64_t locks[LOCKS];
	/* Outside all frames, a worker's time goes to the account of its latest work. */
	uint64_t latest;
	/* The latest function that is no helper. */
	struct function *caller;
	bool is_server, is_busy;
} stacks[STACKS], *current;

static void *stack_register, *argument_register;
static struct array *bytes;

static uint64_t read_register(void *handle)
{
	uint64_t value;

	bytes->len = 0;
	qemu_plugin_read_register(handle, bytes);
	memcpy(&value, bytes->data, sizeof(value));
	return value;
}

static size_t hash(uint64_t key, size_t size)
{
	return (key * 0x9e3779b97f4a7c15 >> 32) % size;
}

static struct function *function_at(uint64_t address)
{
	size_t low = 0, high = table->count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(table->functions[middle].address <= address ? &low : &high) = middle;
	}
	return &table->functions[low];
}

static struct stack *stack_at(uint64_t pointer)
{
	uint64_t key = pointer >> STACK_SHIFT;
	size_t slot = hash(key, STACKS);

	while (stacks[slot].generation == table->generation && stacks[slot].key != key)
		slot = (slot + 1) % STACKS;
	if (stacks[slot].generation != table->generation)
		stacks[slot] = (struct stack){ .key = key, .generation = table->generation };
	return &stacks[slot];
}

/* Follows calls and returns by the stack pointer. Gives the flags that are in force. */
static uint64_t follow_frames(struct stack *stack, uint64_t pointer, uint64_t flags)
{
	uint64_t outer, inner;

	while (stack->depth && stack->frames[stack->depth - 1].pointer < pointer)
		stack->depth--;
	outer = stack->depth ? stack->frames[stack->depth - 1].flags : stack->latest;
	if (!(flags & (PROVIDER | HOST)))
		return outer;
	inner = (outer & (POLLER | SENDER)) | (flags & (PROVIDER | POLLER | SENDER));
	if (!stack->depth)
		stack->latest = inner & PROVIDER;
	if ((inner != outer || !stack->depth) && stack->depth < FRAMES) {
		stack->frames[stack->depth].pointer = pointer;
		stack->frames[stack->depth++].flags = inner;
	}
	return inner;
}

static bool is_in_transport(const struct stack *stack)
{
	return stack->caller && stack->caller->flags & TRANSPORT;
}

static void follow_locks(struct stack *stack, struct function *function, bool is_entry)
{
	uint64_t flags = function->flags;

	/* A block can begin twice, if an interrupt comes first. */
	if (is_entry && flags & (LOCK | UNLOCK)) {
		uint64_t lock = read_register(argument_register);
		int index = 0;

		while (index < stack->held && stack->locks[index] != lock)
			index++;
		if (flags & UNLOCK && index < stack->held)
			stack->locks[index] = stack->locks[--stack->held];
		else if (flags & LOCK && index == stack->held && index < LOCKS && is_in_transport(stack))
			stack->locks[stack->held++] = lock;
	}
	if (is_entry && flags & (TAKES_BUSY | ENDS_BUSY))
		stack->is_busy = flags & TAKES_BUSY;
	if (flags & (CLIENT | SERVER))
		stack->is_server = flags & SERVER;
	if (!(flags & HELPER))
		stack->caller = function;
}

static void executed(unsigned int cpu, void *data)
{
	struct block *block = data;
	uint64_t pointer, flags;
	int column = 0;

	current = NULL;
	if (!table->generation)
		return;
	if (block->generation != table->generation) {
		block->generation = table->generation;
		block->function = function_at(block->address);
	}
	pointer = read_register(stack_register);
	current = stack_at(pointer);
	follow_locks(current, block->function, block->address == block->function->address);
	flags = follow_frames(current, pointer, block->function->flags);
	if (!(flags & PROVIDER)) {
		bool is_locked = current->held || current->is_busy || flags & SENDER;

		column = 1 + is_locked + 2 * !!(flags & POLLER) + 4 * current->is_server;
	}
	block->function->instructions[column] += block->instructions;
}

static void wrote_atomically(unsigned int cpu, uint32_t access, uint64_t address, void *unused)
{
	uint64_t line = address & ~63ULL;
	size_t slot = hash(line, LINES);

	/* A barrier is an atomic write to the stack. */
	if (!current || !is_in_transport(current) || address >> STACK_SHIFT == current->key)
		return;
	for (int tries = 0; tries < LINES; tries++, slot = (slot + 1) % LINES) {
		if (!table->lines[slot].address || table->lines[slot].address == line) {
			table->lines[slot].address = line;
			table->lines[slot].atomic_writes++;
			table->lines[slot].writer = current->caller - table->functions;
			return;
		}
	}
}

/* A LOCK prefix, or an XCHG with or without REX. */
static bool is_atomic(const struct instruction *insn)
{
	uint8_t code[2] = {};

	qemu_plugin_insn_data(insn, code, sizeof(code));
	return code[0] == 0xf0 || (code[(code[0] & 0xf0) == 0x40] & 0xfe) == 0x86;
}

static void translated(uint64_t id, struct translation *tb)
{
	struct block *block = calloc(1, sizeof(*block));

	block->address = qemu_plugin_tb_vaddr(tb);
	block->instructions = qemu_plugin_tb_n_insns(tb);
	qemu_plugin_register_vcpu_tb_exec_cb(tb, executed, READS_REGISTERS, block);
	for (size_t index = 0; index < block->instructions; index++) {
		struct instruction *insn = qemu_plugin_tb_get_insn(tb, index);

		if (is_atomic(insn))
			qemu_plugin_register_vcpu_mem_cb(insn, wrote_atomically, NO_REGISTERS, STORES,
							 NULL);
	}
}

static void started(uint64_t id, unsigned int cpu)
{
	struct array *all = qemu_plugin_get_registers();
	struct register_name *names = all->data;

	bytes = g_byte_array_new();
	for (unsigned int index = 0; index < all->len; index++) {
		if (!strcmp(names[index].name, "rsp"))
			stack_register = names[index].handle;
		if (!strcmp(names[index].name, "rdi"))
			argument_register = names[index].handle;
	}
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	int fd;

	if (argc != 1 || strncmp(argv[0], "table=", 6))
		return -1;
	fd = open(argv[0] + 6, O_RDWR | O_CREAT | O_TRUNC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof(*table)))
		return -1;
	table = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (table == MAP_FAILED)
		return -1;
	qemu_plugin_register_vcpu_init_cb(id, started);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return 0;
}
