# SPDX-License-Identifier: GPL-2.0
"""The server's listeners, and its patience with clients."""

import pytest

from harness import PORT


def listener_states(server):
    return {row["state"] for row in server.connections("listener")}


@pytest.mark.parametrize(
    ("provider", "bound"),
    [
        pytest.param("siw", False, id="wildcard"),
        pytest.param("rxe", True, id="bound", marks=pytest.mark.debug),
    ],
)
def test_listener_outlives_its_device(rig, provider, bound):
    server = rig.start(provider, nfsd=not bound).pair.server
    if bound:
        rig.listen_on(server.address)
    ports = server.nfsd.listeners()
    for _ in range(2):
        rig.server.remove_device()
        assert server.nfsd.listeners() == ports
        if bound:
            assert listener_states(server) == {"waiting"}
        rig.server.add_device()
        server.wait_until(lambda: listener_states(server) == {"listening"}, "the listener")
    assert not bound or rig.server.lines(f"listener {server.address}:{PORT}")
    rig.run(rig.pair.mount("3"), "small").finish()


def test_accept_queue_is_bounded_and_emptied_at_shutdown(rig):
    client, server = rig.start(nfsd=False).pair.client, rig.pair.server
    server.sysctl("svc_rdma/max_pending_connections", 2)
    # A listener with no thread to accept from it.
    server.nfsd.prepare()
    server.write("/proc/fs/nfsd/portlist", f"rdma {PORT}\n")
    client.run("modprobe rdma_ucm")
    jobs = [client.start(f"exec rping -c -C 1 -a {server.address} -p {PORT}") for _ in range(5)]

    def rejected():
        return sum("REJECTED" in job.stderr for job in jobs)

    client.wait_until(lambda: rejected() >= 3, "three refusals")
    assert rig.server.lines(r"refused client 192\.0\.2\.2:\d+ on rxe0: too many connections")
    assert rejected() == 3

    server.nfsd.stop()
    client.wait_until(lambda: rejected() == 5, "the queue to be emptied", 30)
    server.unload()
    rig.server.check_released()


def test_dead_client_is_freed(rig):
    server = rig.start().pair.server
    server.sysctl("svc_rdma/probe_interval_ms", 500)
    rig.pair.mount("3")
    rig.server.wait_for("empty_writes", 2)
    assert server.connection("server")["state"] == "connected"
    with rig.client.deaf():
        server.wait_until(lambda: not rig.server.live(), "the client's resources to be freed")
    assert rig.server.lines(r"lost client 192\.0\.2\.2:\d+ on rxe0: the peer stopped responding")
    server.wait_until(lambda: not server.connections("server"), "its line to go")


@pytest.mark.slow
def test_stalled_client_is_freed_and_holds_up_nobody(rig):
    """Under siw, TCP would keep a connection with an unanswered Read for many minutes."""
    server = rig.start("siw", nfsd=False).pair.server
    server.sysctl("svc_rdma/probe_interval_ms", 0)
    server.sysctl("svc_rdma/stall_timeout_ms", 6000)
    server.nfsd.start(threads=1)
    stalled = rig.pair.mount("3")
    healthy = rig.pair.mount("3", path="/mnt/healthy", ipv6=True)
    work = rig.run(healthy, "small", 1)
    writer = stalled.prepare_write(256 << 10)

    def ipv4_clients():
        return [row for row in server.connections("server") if "192.0.2.2" in row["peer"]]

    with rig.client.deaf("meta protocol ip"):
        writer.send("\n")
        server.wait_until(lambda: ipv4_clients()[0]["in_flight"], "the call to arrive")
        work.progress()
        assert not rig.server.lines("lost client"), "the other client had to wait"
        server.wait_for_log(r"rpcrdma: lost client 192\.0\.2\.2:\d+ on siw0: it has stalled")
        server.wait_until(lambda: not ipv4_clients(), "the stalled client to be freed")
        assert rig.server.count("live_qps") == 1
    writer.wait()
    work.finish()
    assert server.read_bytes("/export/file") == bytes(256 << 10)


@pytest.mark.only_on("stock")
def test_reads_are_exact_without_splice(rig):
    server = rig.start().pair.server
    switch = "/sys/kernel/debug/nfsd/disable-splice-read"
    server.defer(f"echo 0 >{switch}")
    server.write(switch, 1)
    assert server.read(switch) == "1\n"
    for version in ("3", "4.0", "4.2"):
        mount = rig.pair.mount(version, path=f"/mnt/v{version}")
        connects = rig.connects()
        work = rig.run(mount)
        work.advance(60)
        work.finish()
        assert rig.connects() == connects
    assert not rig.client.lines("lost|failed")
