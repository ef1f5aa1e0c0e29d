# SPDX-License-Identifier: GPL-2.0
"""The fault module and the workload notice what they are there to notice."""

import pytest

from harness import EXPORT, GuestError

# See fault/provoke.c for the letters.
MISUSES = {
    "gg": "registration of a valid region",
    "gll": "repeated local invalidation",
    "grr": "repeated remote invalidation",
    "glgL": "stale local invalidation",
    "grgR": "stale remote invalidation",
    "grl": "invalidated by both ends",
    "w" * 9: "send queue overrun",
    "v" * 9: "receive queue overrun",
    "wv" * 6: "completion queue overrun",
    "W": "too many SGEs",
    "n": "null sg_list",
    "z": "key 0",
}


@pytest.mark.debug
def test_checker_reports_each_misuse_and_passes_correct_use(rig):
    host = rig.client
    host.guest.add_device()
    for steps, complaint in MISUSES.items():
        host.provoke(steps)
        with pytest.raises(GuestError, match=complaint):
            host.check()
        host.zero()

    host.provoke("glgrglwvv")
    host.check()
    counters = host.counters()
    names = ["registrations", "local_invalidations", "writes", "send_wrs", "recv_wrs"]
    assert [counters[name] for name in names] == [3, 2, 1, 6, 2]


def test_dead_adapter_and_wrong_byte_are_seen_under_the_c_module(rig):
    rig.start(module="c")
    work = rig.run(rig.pair.mount("3"))
    with pytest.raises(GuestError, match=r"live_qps.*live_regions"):
        rig.client.check_released()

    rig.server.kill()
    rig.server.wait_for("refused_dead")
    work.wait_until_stuck()
    assert rig.server.count("error_completions") > 0
    rig.pair.server.run(
        "for file in /export/work*/data*; do\n"
        "dd if=/dev/urandom of=$file bs=1088k count=1 conv=notrunc\ndone"
    )
    rig.server.revive()
    with pytest.raises(GuestError, match="wrong bytes"):
        work.finish()


def test_workload_counts_and_names_the_errors_that_it_gets(rig):
    pair = rig.start().pair
    work = rig.run(pair.mount("3"))
    assert work.errors() == []

    export = f"exportfs -o %s,insecure,no_root_squash,no_subtree_check,fsid=0 '*:{EXPORT}'"
    pair.server.run(export % "ro")
    pair.client.wait_until(lambda: "Read-only file system" in work.errors(), "a refused write")
    pair.server.run(export % "rw")
    with pytest.raises(GuestError, match=r"errors=[1-9]"):
        work.progress()


@pytest.mark.debug
def test_connection_made_while_a_device_is_being_added_is_checked(rig):
    """rdma_cm can use a new device before any later client of the core has been told of it."""
    client = rig.start().pair.client
    client.sysctl("rdma_reconnect_delay_ms", 10)
    work = rig.run(rig.pair.mount("3"), "small")
    for _ in range(3):
        rig.client.remove_device()
        rig.client.add_device()
        work.progress()
        assert rig.client.count("live_qps") == 1
    work.finish()
