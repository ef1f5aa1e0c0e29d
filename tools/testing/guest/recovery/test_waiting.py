# SPDX-License-Identifier: GPL-2.0
"""What a client does while its server is slow, dead or broken."""

import time

import pytest

from harness import Mount
from outages.scenarios import FOR_EVER
from outages.workload import Victim

SERVER = r"192\.0\.2\.1:20049"
#: Ten minutes, so that the RPC timeout rescues nothing.
NO_TIMEOUT = "timeo=6000"


def kill_and_unmount(rig, job):
    """Everything lets go while the fault lasts."""
    assert job.running
    job.kill()
    assert job.wait(check=False).status == 137
    rig.pair.client.run("umount -f -i -c /mnt/nfs")
    rig.pair.client.unload()
    rig.client.check_released()


@pytest.mark.slow
def test_server_that_drops_each_first_call_is_called_out(rig):
    client = rig.start().pair.client
    rig.pair.mount("3")
    rig.server.fail("recv_completion", times=FOR_EVER)
    job = client.start("exec stat -f /mnt/nfs")
    client.wait_for_log(rf"rpcrdma: connections to {SERVER} keep dying at their first call: \w+")

    # At most one connect a second. A slow machine can only lower the rate.
    began, connects = time.monotonic(), rig.connects()
    rig.client.wait_for("qps_created", connects + 4)
    assert time.monotonic() - began >= 2.5

    # The log stays short however often it happens.
    client.sysctl("rdma_reconnect_delay_ms", 100)
    rig.server.wait_for("failed_recv_completion", 25)
    assert len(rig.client.lines()) <= 10
    assert len(rig.server.lines()) <= 10
    kill_and_unmount(rig, job)


def test_blocked_task_dies_and_unmount_returns_with_a_dead_adapter(rig):
    rig.start().pair.mount("3")
    rig.client.kill()
    job = rig.pair.client.start("exec stat -f /mnt/nfs")
    rig.client.wait_for("refused_dead", 2)
    kill_and_unmount(rig, job)


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_blocked_task_dies_and_unmount_returns_with_a_silent_server(rig, provider):
    rig.start(provider).pair.mount("3")
    with rig.server.deaf():
        sends = rig.client.count("sends")
        job = rig.pair.client.start("exec stat -f /mnt/nfs")
        rig.client.wait_for("sends", sends + 1)
        kill_and_unmount(rig, job)


def test_killed_writes_let_go_of_pages_that_are_being_sent_in_place(rig):
    client = rig.start().pair.client
    rig.client.track_mappings()
    mount = rig.pair.mount("3", "wsize=4096")
    job = client.start(f"exec dd of={mount}/file oflag=direct iflag=fullblock bs=64k")
    is_open = f"[ $(readlink /proc/$(pidof dd)/fd/1) = {mount}/file ]"
    client.wait_until(lambda: not client.run(is_open, check=False).status, "dd to open its file")
    with rig.server.deaf():
        before = mount.xprt()
        job.send("x" * (64 << 10))
        client.wait_until(lambda: mount.xprt().since(before).sends >= 16, "the WRITEs to go out")
        change = mount.xprt().since(before)
        assert (change.receives, change.read_chunks) == (0, 0)
        assert change.pullup_bytes < change.sends * 4096 * 3 / 4
        job.kill()
        assert job.wait(check=False).status == 137
        client.run(f"umount -f -i -c {mount}")
        client.unload()
    # The core's management datagrams keep mappings of their own while the device lasts.
    rig.client.remove_device()
    rig.client.check_released()


def test_soft_mount_times_out_and_works_again(rig):
    client = rig.start().pair.client
    mount = rig.pair.mount("3", "softerr,timeo=10,retrans=1")

    def times_out():
        job = client.run(f"stat -f {mount}", check=False)
        assert job.status != 0 and "timed out" in job.stderr, job

    rig.client.kill()
    times_out()
    assert rig.client.count("refused_dead") > 0
    rig.client.remove_device()
    times_out()
    rig.client.add_device()
    client.wait_until(lambda: not client.run(f"stat -f {mount}", check=False).status, "a reply")
    with rig.server.deaf():
        times_out()
    client.wait_until(lambda: not client.run(f"stat -f {mount}", check=False).status, "a reply")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("address", "cause"),
    [("192.0.2.77", "no host answers"), ("192.0.2.1", "no answer from an RDMA device")],
)
def test_mount_of_an_unanswered_address_times_out_and_says_so(rig, address, cause):
    client = rig.start().pair.client
    with rig.server.deaf("udp dport 4791" if address == rig.pair.server.address else ""):
        command = Mount(client).command(address, "4.2", "retry=0,timeo=10,retrans=1")
        job = client.run(command, check=False)
    assert job.status != 0
    assert "timed out" in job.stderr or "No route to host" in job.stderr, job
    assert rig.client.lines(rf"cannot connect to {address}:20049.*: timed out: {cause} at")


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_slow_server_is_probed_and_not_dropped(rig, provider):
    client = rig.start(provider).pair.client
    client.sysctl("rdma_probe_interval_ms", 1000)
    mount = rig.pair.mount("3", NO_TIMEOUT)
    connects = rig.connects()
    with rig.pair.server.nfsd.stalled():
        job = client.start(f"exec stat -f {mount}")
        rig.client.wait_for("empty_writes", 4)
        assert job.running
    job.wait()
    assert rig.connects() == connects
    assert not rig.client.lines("lost")


def test_server_that_dies_after_acknowledging_a_call_is_found_by_a_probe(rig):
    client, server = rig.start().pair.client, rig.pair.server
    client.sysctl("rdma_probe_interval_ms", 1000)
    mount = rig.pair.mount("3", NO_TIMEOUT)
    with server.nfsd.stalled():
        job = client.start(f"exec stat -f {mount}")
        rig.client.wait_for("empty_writes")
        rig.client.drop_frames()
        rig.server.remove_device()
    server.nfsd.stop()
    client.wait_for_log(
        rf"rpcrdma: lost connection to {SERVER} on rxe0: the peer stopped responding"
    )
    rig.server.add_device()
    server.nfsd.start()
    assert job.running
    rig.client.pass_frames()
    job.wait()


@pytest.mark.debug
def test_killed_processes_leave_no_region_open(rig):
    work = rig.run(rig.start().pair.mount("3"), "small", 2)
    victim = Victim(work.mount, rig.pair.server)
    client, connects = rig.pair.client, rig.connects()
    # sunrpc has this event for each RPC that a signal ends.
    signalled = client.trace("sunrpc/rpc_task_signalled")

    def abandoned():
        victim.kill(0.1 * rig.pair.kernel.patience)
        return signalled.stdout.count("rpc_task_signalled") >= 10

    client.wait_until(abandoned, "ten abandoned calls", interval=0.01)
    work.finish()
    client.wait_until(lambda: not client.connection("client")["in_flight"], "the last replies")
    counters = rig.client.counters()
    ended = counters["local_invalidations"] + counters["remote_invalidations"]
    assert (ended, rig.connects()) == (counters["registrations"], connects)


@pytest.mark.parametrize(("side", "verb"), [("client", "recv_completion"), ("server", "post_send")])
def test_callbacks_resume_after_one_is_lost_in_flight(rig, side, verb):
    client, server = rig.start().pair.client, rig.pair.server
    mount = rig.pair.mount("4.1")
    names = iter(range(1000))

    def delegations():
        return server.nfsd.client_state("states").count("type: deleg")

    def delegated_file():
        name, before = f"file{next(names)}", delegations()
        server.write(f"/export/{name}", "old")
        client.read(f"{mount}/{name}")
        return delegations() > before and name

    # nfsd does not send a recall again once it has no channel, so this one is lost for good.
    name = server.wait_until(delegated_file, "a delegation")
    rig.hosts[side].fail(verb)
    writer = server.start(f"echo new >/export/{name}")
    rig.hosts[side].wait_for(f"failed_{verb}")
    writer.kill()

    name = server.wait_until(delegated_file, "a delegation on the new connection")
    returns = mount.operation("DELEGRETURN").calls
    server.run(f"echo new >/export/{name}", timeout=40)
    client.wait_until(lambda: mount.operation("DELEGRETURN").calls > returns, "DELEGRETURN")
    assert client.read(f"{mount}/{name}") == "new\n"
    assert rig.connects() > 1


def test_module_loads_for_each_mount_and_unloads_after_it(rig):
    client = rig.start().pair.client
    for number, version in enumerate(("3", "4.2", "3", "4.2")):
        client.unload()
        rig.client.check_released()
        mount = rig.pair.mount(version)
        assert client.loaded() == "rust"
        client.write(f"{mount}/file", str(number) * 100_000)
        mount.unmount()
        assert rig.pair.server.read("/export/file") == str(number) * 100_000
    assert rig.client.count("registrations") >= 4
