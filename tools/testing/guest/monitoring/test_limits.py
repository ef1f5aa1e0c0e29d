# SPDX-License-Identifier: GPL-2.0
"""`doctor MOUNTPOINT` names what holds a mount back, and its advice lifts that limit."""

import re

import pytest

from harness.ctl import NOBODY, report

KIB = 1 << 10


def start(pair, threads=32):
    pair.server.nfsd.start(threads=threads)
    pair.server.nfsd.use_disk()
    pair.server.run("head -c 4M /dev/zero >/export/file")
    return pair.mount("3")


def watch(mount, status, prefix=""):
    found = report(mount.guest, f"doctor {mount} --watch 3", status, prefix)
    return found["problems"], {check["check"]: check for check in found["checks"]}


def verdict(mount, cause):
    """Its advice, which is the commands in the fix."""
    problems, checks = watch(mount, 1)
    assert [problem["cause"] for problem in problems] == [cause], checks
    return re.findall("`(.*?)`", problems[0]["fix"])


def assert_no_verdict(mount, prefix=""):
    problems, checks = watch(mount, 0, prefix)
    assert problems == []
    assert {checks[name]["result"] for name in ("load", "threads", "credits", "inline")} == {"ok"}


def mount_again(pair, mount):
    mount.unmount()
    return pair.mount("3")


def test_healthy_mount_gets_no_verdict_and_an_unused_one_a_warning(pair):
    mount = start(pair.configure(nfsd=False))
    assert watch(mount, 0)[1]["load"]["result"] == "warning"
    with mount.busy("read", 4 * KIB, 2):
        assert_no_verdict(mount, NOBODY)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("end", "setting"), [("server", "svc_rdma/max_requests"), ("client", "rdma_slot_table_entries")]
)
def test_too_few_credits(pair, end, setting):
    short = getattr(pair.configure(nfsd=False), end)
    short.sysctl(setting, 4)
    mount = start(pair)
    with pair.server.nfsd.slow_disk(), mount.busy("write", 4 * KIB, 16):
        command = verdict(mount, "few-credits")[0]
        (row,) = report(pair.client, "top --count 1 --interval 2")["mounts"]
    assert row["time_shares"]["credits"] > 0.5 and row["p50_us"] <= row["p99_us"] > 100_000
    short.run(command)
    assert short.sysctl(setting) == 128
    mount = mount_again(pair, mount)
    with pair.server.nfsd.slow_disk(), mount.busy("write", 4 * KIB, 16):
        assert_no_verdict(mount)


def test_too_few_threads(pair):
    mount = start(pair.configure(nfsd=False), threads=2)
    with pair.server.nfsd.slow_disk(), mount.busy("write", 4 * KIB, 16):
        (command,) = verdict(mount, "few-threads")
        (row,) = report(pair.server, "top --count 1 --interval 2")["clients"]
        assert row["time_shares"]["threads"] > 0.5
        pair.server.run(command.replace("N", "32"))
        assert_no_verdict(mount)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("end", "operation"), [("server", "read"), ("client", "write")])
def test_mismatched_inline_sizes(pair, end, operation):
    short = getattr(pair.configure(nfsd=False), end)
    short.sysctl("svc_rdma/max_req_size" if end == "server" else "rdma_max_inline_write", 4096)
    mount = start(pair)
    with mount.busy(operation, 64 * KIB, 1):
        assert_no_verdict(mount)
    with mount.busy(operation, 4 * KIB, 1):
        (command,) = verdict(mount, "inline-mismatch")
    short.run(command)
    mount = mount_again(pair, mount)
    with mount.busy(operation, 4 * KIB, 1):
        assert_no_verdict(mount)
    assert pair.client.connections("client")[-1]["inline_misses"] == 0


def test_adapters_counters_are_reported_when_they_rise(rig):
    pair = rig.start(nfsd=False).pair
    mount = start(pair)
    with mount.busy("read", 64 * KIB, 2):
        rig.client.drop_frames("udp dport 4791 numgen inc mod 100 == 0")
        checks = report(pair.client, f"doctor {mount} --watch 3")["checks"]
        assert rig.client.dropped_frames() > 0
        rig.client.pass_frames()
    warnings = " ".join(
        c["message"] for c in checks if (c["check"], c["result"]) == ("adapter", "warning")
    )
    assert re.search(r"(retries|sequence errors): rxe0/1 \w+ \+[1-9]", warnings), checks
