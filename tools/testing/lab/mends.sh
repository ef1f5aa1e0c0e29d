# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Mends for faults of the kernel's own, which its checkers would report in the middle of a test.

# mend_siw FOLDER: in a copy of siw, has its socket callbacks keep softirqs out while they hold
# sk_callback_lock. TCP also calls them from a process, and nests that lock in one for softirqs.
mend_siw() {
	sed -i -E 's/\bread_(un)?lock\(&sk->sk_callback_lock/read_\1lock_bh(\&sk->sk_callback_lock/' "$1"/*.c
}

# mend_iw_cm FOLDER: in a copy of the RDMA core, has the iWARP connection manager free the private
# data of an event that it drops. It copies that of these two kinds of event, and of no other.
mend_iw_cm() {
	sed -i 's/pr_debug("dropping event .*/if (levent.private_data_len \&\& \
		    (levent.event == IW_CM_EVENT_CONNECT_REQUEST || \
		     levent.event == IW_CM_EVENT_CONNECT_REPLY)) \
			kfree(levent.private_data);/' "$1/iwcm.c"
}
