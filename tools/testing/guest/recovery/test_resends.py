# SPDX-License-Identifier: GPL-2.0
"""A connection that is replaced while the server is slow costs no more than one that lasts."""

import time

import pytest

from harness.trace import tracing

#: Ten minutes, so that the RPC timeout rescues nothing.
NO_TIMEOUT = "timeo=6000"


def finish(rig, writer, size):
    writer.wait(30)
    assert rig.pair.server.read_bytes("/export/file") == bytes(size)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["rdma", "tcp"])
def test_cut_while_the_server_is_slow(rig, transport):
    server = rig.start().pair.server
    server.nfsd.use_disk()
    mount = rig.pair.mount("3", NO_TIMEOUT + ",proto=tcp" * (transport == "tcp"))
    writer = mount.prepare_write(4096)
    with server.nfsd.frozen():
        writer.send("\n")
        server.nfsd.wait_for_frozen_threads(1)
        with rig.cut():
            if transport == "tcp":
                time.sleep(8)
            else:
                rig.pair.client.wait_for_log("rpcrdma: lost connection")
        assert mount.statfs(1).wait(30).stdout == "ok\n"
        assert writer.running
    finish(rig, writer, 4096)


@pytest.mark.parametrize(
    ("version", "module"),
    [
        ("3", "c"),
        ("4.0", "rust"),
        pytest.param("4.2", "rust", marks=pytest.mark.debug),
        ("4.2", "c"),
    ],
)
@pytest.mark.sampled(2)
def test_ignored_call_is_asked_again_and_holds_up_no_other(rig, version, module):
    server = rig.pair.configure(server=module).server
    server.nfsd.use_disk()
    mount = rig.pair.mount(version, NO_TIMEOUT)
    writer = mount.prepare_write(65536)
    # NFS puts a call here for 15 s when it sees NFS4ERR_DELAY.
    delayed = {"sunrpc/rpc_task_sleep": 'q_name == "delayq"'}
    with tracing(rig.pair.client, delayed) as delays, server.nfsd.frozen():
        writer.send("\n")
        server.nfsd.wait_for_frozen_threads(1)
        rig.client.break_connections()
        assert mount.statfs(3).wait(30).stdout == "ok\n" * 3
        rig.pair.client.wait_for_log("has not answered a call that was sent again", 10)
        assert writer.running
    finish(rig, writer, 65536)
    assert not delays

    # That was the end of it.
    connects = rig.connects()
    work = rig.run(mount, "small")
    work.advance(100)
    work.finish()
    assert rig.connects() == connects


def test_more_ignored_calls_than_the_first_grant_hold_up_no_other(rig):
    server = rig.start(nfsd=False).pair.server
    server.nfsd.start(threads=48)
    server.nfsd.use_disk()
    mount = rig.pair.mount("3", f"{NO_TIMEOUT},wsize=4096")
    writer = mount.prepare_write(40 * 4096)
    with server.nfsd.frozen():
        writer.send("\n")
        server.nfsd.wait_for_frozen_threads(40)
        rig.client.break_connections()
        rig.pair.client.wait_for_log("has not answered a call that was sent again", 10)
        assert mount.statfs(3).wait(30).stdout == "ok\n" * 3
    finish(rig, writer, 40 * 4096)


def test_slow_call_that_was_sent_again_is_left_to_finish(rig):
    """No server discards an FSSTAT, so there is no cause to ask for it again."""
    mount = rig.start().pair.mount("3", NO_TIMEOUT)
    with rig.pair.server.nfsd.stalled():
        call = mount.statfs(1)
        rig.client.wait_for("empty_writes")
        rig.client.break_connections()
        rig.client.wait_for("empty_writes", rig.client.count("empty_writes") + 4)
    assert call.wait().stdout == "ok\n"
    assert rig.connects() == 2


@pytest.mark.parametrize(
    ("outage", "module"),
    [
        ("port", "rust"),
        pytest.param("port", "c", marks=pytest.mark.slow),
        pytest.param("cut", "rust", marks=pytest.mark.slow),
        pytest.param("cut", "c", marks=pytest.mark.slow),
    ],
)
def test_idle_connection_outlasts_an_outage_of_the_server(rig, outage, module):
    """Its client could not be told of its end, and would find out only by waiting for seconds."""
    mount = rig.start(module=module).pair.mount("3")
    if outage == "port":
        rig.server.event("port_error")
        time.sleep(3)
        rig.server.event("port_active")
        assert rig.server.count("events") == 2
    else:
        with rig.cut():
            rig.pair.client.run("busybox ping -c 20 server", check=False)
            assert rig.dropped_frames()
    assert mount.statfs(1).wait().stdout == "ok\n"
    assert rig.connects() == 1


def test_server_that_closed_and_vanished_is_found_when_it_returns(rig):
    """The client would wait long for that server's answer, but must look its address up again."""
    client, mount = rig.start().pair.client, rig.pair.mount("3")
    rig.pair.server.nfsd.restart()
    client.wait_until(lambda: not rig.client.count("live_qps"), "the connection to end")
    # An attempt that follows a close at once is a short one anyway.
    time.sleep(1)
    with rig.cut():
        client.run("ip neighbour flush all")
        call = mount.statfs(1)
        client.wait_until(lambda: "FAILED" in client.run("ip neighbour").stdout, "ARP to fail")
    assert call.wait(20).stdout == "ok\n"
    assert rig.client.lines("cannot connect")


def test_server_that_refuses_with_a_dead_adapter_is_not_waited_for(rig):
    """A request is lost while the adapter is replaced, and must soon be followed by another."""
    mount = rig.start().pair.mount("3")
    rig.server.kill()
    call = mount.statfs(1)
    rig.pair.client.wait_until(lambda: rig.client.lines("cannot connect.*consumer"), "a refusal")
    with rig.server.deaf():
        before = rig.connects()
        rig.pair.client.wait_until(lambda: rig.connects() >= before + 3, "further attempts", 20)
    rig.server.revive()
    assert call.wait().stdout == "ok\n"


@pytest.mark.debug_only
def test_call_is_not_encoded_again_while_the_server_can_reach_it(rig):
    """sunrpc's fault injection closes the connection just after a call has gone out."""
    client, inject = rig.start().pair.client, "/sys/kernel/debug/fail_sunrpc"
    # GETACL has a chunk too, but in the transport's own pages.
    mount = rig.pair.mount("3", "noacl")
    client.sysctl("rdma_reconnect_delay_ms", 10)
    names = ("sunrpc/rpc_task_run_action", "rpcrdma/xprtrdma_mr_map", "rpcrdma/xprtrdma_mr_unmap")
    names += ("rdma_cma/cm_qp_destroy",)
    client.defer(f"echo 0 >{inject}/probability")
    client.run(f"cd {inject}; echo 140 >times; echo 0 >verbose")
    with tracing(client, dict.fromkeys(names, ""), stacks=False) as events:
        client.write(f"{inject}/probability", 50)
        client.run(f"dd if=/dev/zero of={mount}/file oflag=direct bs=8k count=60", 120)

    is_exposed, resends = False, 0
    for event in events:
        if event.name == "rpc_task_run_action":
            assert not (is_exposed and event.field("action").startswith("call_encode"))
        else:
            resends += is_exposed and event.name == "cm_qp_destroy"
            is_exposed = event.name == "xprtrdma_mr_map"
    assert resends >= 10
