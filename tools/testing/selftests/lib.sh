# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# KTAP output, and the checks that every test starts with.

KSFT_SKIP=4
number=0
failures=0

skip_all() {
	echo "1..0 # SKIP $*"
	exit "$KSFT_SKIP"
}

# check NAME COMMAND...: one test. What the command prints is shown if it fails.
check() {
	local output
	number=$((number + 1))
	if output=$("${@:2}" 2>&1); then
		echo "ok $number $1"
	else
		echo "# ${output//$'\n'/$'\n# '}"
		echo "not ok $number $1"
		failures=$((failures + 1))
	fi
}

finish() {
	exit $((failures > 0))
}

echo "KTAP version 1"
[ "$(id -u)" = 0 ] || skip_all "needs root"
modprobe -q rpcrdma
grep -qs -- '-rust$' /sys/module/rpcrdma/version || skip_all "the Rust rpcrdma module is not loaded"
