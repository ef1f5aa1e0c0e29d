# SPDX-License-Identifier: GPL-2.0
"""The status file's times, each against a cause that is made for it."""

import errno
import time

import pytest

from harness import load
from harness.fault import Traits

pytestmark = pytest.mark.debug

KIB = 1 << 10
#: How long a test holds calls up, in microseconds.
HELD = 500_000


def hold():
    time.sleep(HELD / 1e6)


def buckets(line):
    pairs = (bucket.split(":") for bucket in line["latency_us"].split(",") if bucket != "-")
    return {float(bound): int(count) for bound, count in pairs}


def longer_than_held(line):
    return sum(count for bound, count in buckets(line).items() if bound >= HELD)


def wait_for(guest, role, key, least):
    def reached():
        line = guest.connection(role)
        return line[key] >= least and line

    return guest.wait_until(reached, f"{key} to reach {least}")


def start(pair, threads=8):
    pair.server.nfsd.start(threads=threads)
    pair.server.nfsd.use_disk()
    pair.server.run("head -c 4M /dev/zero >/export/file")
    return pair.mount("3", "noacl,nocto")


def writers(mount, count, size=4 * KIB):
    """Each writes once when it is sent a line."""
    return [mount.prepare_write(size) for _ in range(count)]


def release(jobs):
    for job in jobs:
        job.send("\n")


def test_latency_counts_each_call_and_the_oldest_is_the_one_held(pair):
    mount = start(pair.configure(nfsd=False))
    ends = {"client": pair.client, "server": pair.server}
    (job,) = writers(mount, 1, 256 * KIB)
    before = {role: guest.connection(role) for role, guest in ends.items()}
    began = time.monotonic()
    with pair.server.nfsd.frozen():
        release([job])
        for role, guest in ends.items():
            wait_for(guest, role, "oldest_call_ms", HELD / 1000)
            assert mount.statfs(4).wait().stdout == "ok\n" * 4
            age = guest.connection(role)["oldest_call_ms"]
            assert HELD / 1000 <= age <= (time.monotonic() - began) * 1000
    job.wait()
    for role, guest in ends.items():
        line = guest.connection(role)
        counts = buckets(line)
        assert (sum(counts.values()), line["oldest_call_ms"]) == (line["receives"], 0)
        assert longer_than_held(line) > longer_than_held(before[role])
        most = sum(bound * count for bound, count in counts.items())
        assert most * 2 / 3 <= line["latency_sum_us"] <= most
    assert line["read_wait_us"] > 0 == before["server"]["read_wait_us"]
    assert (line["memory_wait_us"], line["send_queue_wait_us"]) == (0, 0)


@pytest.mark.parametrize("short", ["client", "server"])
def test_calls_beyond_the_credits_wait_for_one(pair, short):
    pair.configure(nfsd=False)
    if short == "client":
        pair.client.sysctl("rdma_slot_table_entries", 4)
    else:
        pair.server.sysctl("svc_rdma/max_requests", 4)
    mount = start(pair)
    jobs = writers(mount, 7)
    before, began = pair.client.connection("client"), time.monotonic()
    assert before["capped"] == ("-" if short == "client" else "rdma_slot_table_entries:peer")
    with pair.server.nfsd.frozen():
        release(jobs)
        pair.server.nfsd.wait_for_frozen_threads(4)
        pair.client.wait_until(
            lambda: pair.client.run("ps -C dd -o stat=").stdout.count("D") == 7, "all to write"
        )
        # The backlog is looked at each second.
        time.sleep(1.2)
        hold()
    for job in jobs:
        job.wait()
    line = pair.client.connection("client")
    waited = line["credit_wait_us"] - before["credit_wait_us"]
    assert 3 * HELD <= waited <= 3 * (time.monotonic() - began) * 1e6
    assert (line["region_wait_us"], line["send_queue_wait_us"]) == (0, 0)


def test_call_without_a_region_waits_for_one(rig):
    mount = start(rig.start(nfsd=False).pair)
    client, faults = rig.pair.client, rig.client
    (job,) = writers(mount, 1, 256 * KIB)
    before = client.connection("client")
    faults.fail("map_mr", times=4, error=errno.ENOMEM)
    release([job])
    job.wait()
    line = client.connection("client")
    assert (faults.counters()["failed_map_mr"], line["connects"]) == (4, before["connects"])
    assert line["region_wait_us"] > 0 == before["region_wait_us"]


def test_calls_wait_for_a_thread_on_busy_and_on_idle_connections(pair):
    mount = start(pair.configure(nfsd=False), threads=1)
    other = pair.mount("3", "noacl", path="/mnt/other", ipv6=True)
    jobs = writers(mount, 3)
    other.statfs(1).wait()

    def clients():
        return {row["client"]: row for row in pair.server.status("clients")}

    busy, idle = pair.client.address, pair.client.address6
    before = clients()
    with pair.server.nfsd.frozen():
        release(jobs)
        pair.server.nfsd.wait_for_frozen_threads(1)
        jobs.append(other.statfs(1))
        pair.server.wait_until(lambda: clients()["-"]["queued"] == 3, "three calls to queue")
        hold()
        during = clients()
    for job in jobs:
        job.wait()
    for client, count in ((busy, 2), (idle, 1)):
        assert during[client]["queued"] == count
        assert during[client]["oldest_call_ms"] >= HELD / 1000
        now = clients()[client]
        assert now["queue_wait_us"] - before[client]["queue_wait_us"] >= count * HELD
        assert (now["queued"], now["oldest_call_ms"], now["memory_wait_us"]) == (0, 0, 0)
        assert longer_than_held(now) > longer_than_held(before[client])


def test_server_knows_of_a_stuck_call_after_its_client_has_given_up(pair):
    mount = start(pair.configure(nfsd=False))
    server = pair.server
    (job,) = writers(mount, 1)
    with server.nfsd.frozen():
        release([job])
        wait_for(server, "server", "oldest_call_ms", 2000)
        mount.reconnect()
        server.wait_until(lambda: server.status("departures"), "the first connection to end")
        assert [row["oldest_call_ms"] >= 2000 for row in server.status("clients")] == [True] * 2
    job.wait()
    server.wait_until(lambda: not server.status("clients")[0]["oldest_call_ms"], "its end")


@pytest.mark.slow
def test_wait_for_a_thread_counts_though_a_probe_has_the_worker_poll(pair):
    pair.configure(nfsd=False).server.sysctl("svc_rdma/probe_interval_ms", 1000)
    mount = start(pair, threads=1)
    other = pair.mount("3", "noacl", path="/mnt/other", ipv6=True)
    jobs = writers(mount, 1)
    other.statfs(1).wait()
    before = pair.server.connections("server")[1]
    with pair.server.nfsd.frozen():
        release(jobs)
        pair.server.nfsd.wait_for_frozen_threads(1)
        jobs.append(other.statfs(1))

        def taken_in():
            line = pair.server.connections("server")[1]
            return line["in_flight"] and line

        line = pair.server.wait_until(taken_in, "the worker to take the call in")
    for job in jobs:
        job.wait()
    assert line["queue_wait_us"] > before["queue_wait_us"] and line["queued"] == 1


@pytest.mark.slow
def test_calls_beyond_the_budget_wait_for_memory(pair):
    pair.configure(nfsd=False).server.sysctl("svc_rdma/max_memory_mb", 2)
    jobs = writers(start(pair), 4, 1024 * KIB)
    with pair.server.nfsd.frozen():
        release(jobs)
        line = wait_for(pair.server, "server", "memory_wait_us", HELD)
        assert line["queued"] == 0
    for job in jobs:
        job.wait()


@pytest.mark.stock_only
def test_device_caps_the_settings_and_calls_wait_for_its_send_queue(rig):
    pair = rig.start(traits=Traits(queue_depth=16, region_pages=32), nfsd=False).pair
    pair.client.sysctl("rdma_region_pages", 64)
    mount = start(pair)
    job = pair.client.start(load("timed", "read", 1024 * KIB, 4, 8, f"{mount}/file"))
    job.send("\n")
    job.expect(r"^\d+ \d+")
    client, server = pair.client.connection("client"), pair.server.connection("server")
    assert client["capped"] == "rdma_slot_table_entries:device,rdma_region_pages:device"
    assert server["capped"] == "max_requests:device"
    assert client["send_queue_wait_us"] > 0


def test_inline_size_is_capped_by_the_peer_or_by_the_protocol(pair):
    pair.configure()
    assert pair.mount().statfs(1).wait() and pair.client.connection("client")["capped"] == "-"
    pair.client.sysctl("rdma_max_inline_write", 8192)
    pair.client.sysctl("rdma_max_inline_read", 5000)
    pair.mount(path="/mnt/six", ipv6=True, version="3")
    client, server = pair.client.connections("client")[-1], pair.server.connections("server")[-1]
    assert client["capped"] == "rdma_max_inline_write:peer,rdma_max_inline_read:protocol"
    assert (client["our_inline_send"], client["peer_inline_receive"]) == (8192, 5120)
    assert (server["capped"], server["peer_inline_receive"]) == ("max_req_size:peer", 4096)


def test_oldest_call_and_failures_outlast_a_connection(pair):
    mount = pair.configure().mount("3")
    client = pair.client
    mount.reconnect()
    line = client.connection("client")
    assert (line["reconnects"], line["failures"], line["idle_closes"]) == (1, 0, 0)
    pair.server.nfsd.stop()
    job = mount.statfs(1)
    wait_for(client, "client", "failed_connects", 2)
    line = wait_for(client, "client", "oldest_call_ms", 1000)
    assert (line["failures"], line["in_flight"]) == (1, 0)
    pair.server.nfsd.start()
    job.wait()
    after = client.connection("client")
    assert (after["oldest_call_ms"], after["credit_wait_us"]) == (0, line["credit_wait_us"])


@pytest.mark.slow
@pytest.mark.stock_only
def test_connection_that_either_end_closes_for_being_idle_has_not_failed(pair):
    """sunrpc's five minutes cannot be shortened."""
    client = pair.configure().client
    mounts = [pair.mount("3"), pair.mount("3", path="/mnt/six", ipv6=True)]

    def lines(*keys):
        return [tuple(row[key] for key in keys) for row in client.connections("client")]

    time.sleep(170)
    mounts[1].statfs(1).wait()
    client.wait_until(lambda: lines("state") == [("idle",), ("connected",)], "sunrpc's close", 200)
    pair.server.nfsd.restart()
    client.wait_until(lambda: lines("state") == [("idle",)] * 2, "the server's close")
    for mount in mounts:
        mount.statfs(1).wait()
    keys = ("state", "reconnects", "idle_closes", "failures", "last_error")
    assert lines(*keys) == [("connected", 1, 1, 0, "-")] * 2
    assert "lost connection" not in client.log()
