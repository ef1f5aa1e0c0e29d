# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Mends for faults of the kernel's own, which its checkers would report in the middle of a test.

# mend_siw FOLDER: edits a copy of siw.
mend_siw() {
	# TCP also calls the socket callbacks from a process, and nests their lock in one for softirqs.
	sed -i -E 's/\bread_(un)?lock\(&sk->sk_callback_lock/read_\1lock_bh(\&sk->sk_callback_lock/' "$1"/*.c
	# An endpoint whose peer closes or times out before its MPA request keeps its first reference.
	sed -i '/^\tcase SIW_CM_WORK_PEER_CLOSE:/,/^\tdefault:/ s/cep->listen_cep = NULL;/& siw_cep_put(cep);/' \
		"$1/siw_cm.c"
	# A socket that is not accepted yet points to its listener's endpoint, which its close would free.
	sed -i '/^\tcase TCP_CLOSE_WAIT:/ a\\t\tif (cep->state == SIW_EPSTATE_LISTENING) break;' "$1/siw_cm.c"
}

# mend_iw_cm FOLDER: edits a copy of the RDMA core. Its iWARP connection manager drops the events of
# an id that is being destroyed, and leaks what they hold. A request's own handler can reject it.
mend_iw_cm() {
	sed -i -e 's/if (!test_bit(IWCM_F_DROP_EVENTS, &cm_id_priv->flags)/& || levent.event == IW_CM_EVENT_CONNECT_REQUEST/' \
		-e 's/pr_debug("dropping event .*/if (levent.event == IW_CM_EVENT_CONNECT_REPLY \&\& levent.private_data_len)\
			kfree(levent.private_data);/' "$1/iwcm.c"
}
