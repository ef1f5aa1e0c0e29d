# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Helpers for the lab's set-up scripts.

die() {
	echo "lab: $*" >&2
	exit 1
}

# digest FILE...: a short key that changes when any of the files does.
digest() {
	cat "$@" | sha256sum | cut -c1-12
}

# step TITLE LOG COMMAND...: runs a long command with its output in LOG, and
# shows that it is alive. If it fails, shows the end of the log and exits.
step() {
	local title=$1 log=$2 start=$SECONDS shown=$SECONDS pid
	shift 2
	echo "lab: $title"
	"$@" >"$log" 2>&1 </dev/null &
	pid=$!
	while kill -0 "$pid" 2>/dev/null; do
		sleep 0.2
		if ((SECONDS - shown >= 20)); then
			shown=$SECONDS
			echo "lab:   $((SECONDS - start)) s: $(tail -n 1 "$log" | cut -c1-70)"
		fi
	done
	if ! wait "$pid"; then
		tail -n 40 "$log" >&2
		die "failed: $title"
	fi
}

# once NAME RESULT TITLE COMMAND: a step that makes the file RESULT, unless the cache has it.
once() {
	{
		flock 9
		[ -e "$2" ] || step "$3" "/cache/$1.log" "$4"
	} 9>"/cache/$1.lock"
}
