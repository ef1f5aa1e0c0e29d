# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the scripts of this folder share.

# shellcheck disable=SC2034 # The scripts use these.
{
	top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
	module_sources=(Kbuild rust scripts standin vendor)
	package_sources=("${module_sources[@]}" CHANGELOG.md COPYING Makefile README.md docs packaging
		tools/rpcrdmactl)
	# The status of a script that has said why it leaves a job undone.
	declined=77
}

say() {
	echo "rpcrdma: $*"
}

die() {
	say "$@" >&2
	exit 1
}

# config KDIR OPTION: the value of CONFIG_OPTION in a prepared tree.
config() {
	sed -n "s/^CONFIG_$2=//p" "$1/include/config/auto.conf"
}

# source_version FOLDER: the version of a kernel's source, such as 7.3.8.
source_version() {
	sed -En 's/^(VERSION|PATCHLEVEL|SUBLEVEL) = //p' "$1/Makefile" | paste -sd.
}

module_version() {
	sed -n 's/^MODULE_VERSION("\(.*\)-rust");$/\1/p' "$top/rust/os/shims.c" | grep . ||
		die "rust/os/shims.c has no MODULE_VERSION that ends in -rust"
}

need_prepared_tree() {
	[ -f "$1/include/config/auto.conf" ] ||
		die "$1 is not a prepared kernel tree. Install the kernel's headers" \
			"(Debian: linux-headers-RELEASE), name a tree with KDIR=, or try make demo."
}

# kernel_release KDIR: what `uname -r` says on that kernel.
kernel_release() {
	sed -n 's/^#define UTS_RELEASE "\(.*\)"$/\1/p' "$1/include/generated/utsrelease.h"
}

# has_new_crates FOLDER: whether a kernel's source has the newest of what the module uses of `kernel`.
has_new_crates() {
	grep -qsw SpinLockIrq "$1/rust/kernel/sync.rs"
}

# copy_sources FOLDER PATH...: copies parts of the checkout, without what was built in them.
copy_sources() {
	tar -C "$top" -c --exclude={'*.o','.*.cmd','.*.d','*_generated.*',out,target} "${@:2}" |
		tar -C "$1" -x --touch --no-same-owner
}
