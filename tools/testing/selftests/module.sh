#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Checks what the loaded module offers. Needs no adapter, and changes nothing.

# shellcheck source=tools/testing/selftests/lib.sh
. "$(dirname "$0")/lib.sh"

# refuses SYSCTL VALUE
# shellcheck disable=SC2317 # check calls it.
refuses() {
	local file=/proc/sys/sunrpc/$1 before
	before=$(cat "$file") || return
	if echo "$2" >"$file"; then
		echo "$before" >"$file"
		return 1
	fi
	[ "$(cat "$file")" = "$before" ]
}

echo 1..4
check server_class grep -x 'rdma 4194304' /proc/sys/sunrpc/transports
check status_file cat /proc/fs/rpcrdma/connections
check client_sysctl_range refuses rdma_max_inline_read 1023
check server_sysctl_range refuses svc_rdma/max_requests 3
finish
