# SPDX-License-Identifier: GPL-2.0
"""When a lost network becomes an error, and what an administrator can do meanwhile.

TCP is the yardstick for the first, and the C module for the second, so they run the tests too.
"""

import os
import re
import time

import pytest

from harness.trace import tracing

FATAL = "hard,fatal_neterrors=ENETDOWN:ENETUNREACH"
SERVER, OTHER, CLIENT = "198.51.100.1", "198.51.100.3", "198.51.100.2"
XPRTS = "/sys/kernel/sunrpc/xprt-switches/*/xprt-*"

transports = pytest.mark.parametrize("transport", ["rxe", "tcp"])


def if_known(rig, options):
    """The stable kernel has no `fatal_neterrors`, and always waits."""
    return "hard" if rig.pair.kernel.is_stable else options


def mount_on_eth1(rig, transport, version, options):
    """The tests may do as they like with eth1."""
    provider = "siw" if transport == "siw" else "rxe"
    pair = rig.start(provider, module="c" if transport == "c" else "rust").pair
    for guest, address in ((pair.server, SERVER), (pair.client, CLIENT)):
        guest.defer("ip address flush dev eth1; ip link set eth1 down")
        guest.run(f"ip link set eth1 mtu 9000 up; ip address add {address}/24 dev eth1")
        guest.add_device(rig.provider, "eth1")
    options += ",proto=tcp" * (transport == "tcp")
    mount = pair.client.mount(pair.server, version, options, address=SERVER)
    assert bool(mount.xprts()) == (transport != "tcp")
    return mount


def wait_for_calls(client, count):
    def queued():
        return (
            client.run("ps -L -C load -o wchan:40=", check=False).stdout.count("rpc_wait") == count
        )

    client.wait_until(queued, f"{count} calls to wait")


@pytest.mark.parametrize("transport", ["rxe", "siw", "tcp"])
@pytest.mark.sampled(3)
def test_link_that_is_down_for_seconds_loses_no_data(rig, transport):
    mount = mount_on_eth1(rig, transport, "4.2", if_known(rig, FATAL))
    client, data = rig.pair.client, os.urandom(256 << 10)
    writer = client.start(f"exec dd of={mount}/file bs={len(data)} iflag=fullblock conv=fsync")
    writer.send(data)
    client.wait_until(lambda: re.search(r"Dirty: +\d{3}", client.read("/proc/meminfo")), "a write")
    assert rig.pair.server.read_bytes("/export/file") == b""

    client.run("ip link set eth1 down")
    writer.close_stdin()
    time.sleep(5)
    if transport != "tcp":
        client.wait_for_log(rf"cannot connect to {SERVER}:20049: there is no route")
    client.run("ip link set eth1 up")
    if "GSI state ERR" in client.run("rdma resource show qp").stdout:
        client.remove_device("rxe1")
        client.add_device("rxe", "eth1")
    writer.wait()
    assert rig.pair.server.read_bytes("/export/file") == data
    # NFSv4 takes its leave of the server, so this must come before eth1 goes.
    mount.unmount()
    client.unload()


@pytest.mark.sampled(2)
@transports
@pytest.mark.only_on("stock")
def test_lost_network_fails_every_call_at_once_if_the_server_has_closed(rig, transport):
    """There are more calls than slots, so some wait in sunrpc's backlog."""
    mount, client = mount_on_eth1(rig, transport, "3", FATAL), rig.pair.client
    rig.pair.server.nfsd.stop()
    calls = mount.statfs(200)
    wait_for_calls(client, 200)
    with tracing(client, {"rpcrdma/xprtrdma_connect": ""}, stacks=False) as attempts:
        client.run("ip address flush dev eth1")
        assert calls.wait().stdout.split() == ["ENETUNREACH"] * 200
    assert sum("no route" in attempt.text for attempt in attempts) <= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "options", "deadline"),
    [
        ("rxe", ",timeo=30,retrans=1", 60),
        *(pytest.param(name, "", 240, marks=pytest.mark.slow) for name in ("rxe", "tcp")),
    ],
)
@pytest.mark.only_on("stock")
def test_lost_network_fails_calls_when_their_timeout_has_run_out(rig, transport, options, deadline):
    """TCP takes the default time-out's 180 s whatever `timeo` says."""
    mount = mount_on_eth1(rig, transport, "3", FATAL + options)
    rig.pair.server.run("ip address flush dev eth1")
    calls = mount.statfs(20)
    wait_for_calls(rig.pair.client, 20)
    rig.pair.client.run("ip address flush dev eth1")
    assert calls.wait(deadline).stdout.split() == ["ENETUNREACH"] * 20


@transports
@pytest.mark.sampled(2)
def test_calls_that_did_not_ask_to_be_told_outwait_a_lost_network(rig, transport):
    mount = mount_on_eth1(rig, transport, "3", if_known(rig, "hard,fatal_neterrors=none"))
    client, nfsd = rig.pair.client, rig.pair.server.nfsd
    nfsd.stop()
    client.run("ip address flush dev eth1")
    calls = mount.statfs(20)
    wait_for_calls(client, 20)
    if transport != "tcp":
        client.wait_for_log("there is no route")
    nfsd.start()
    client.run(f"ip address add {CLIENT}/24 dev eth1")
    assert calls.wait().stdout.split() == ["ok"] * 20


@pytest.mark.parametrize(
    ("transport", "outage"), [("rxe", "refused"), ("rxe", "silent"), ("c", "refused")]
)
@pytest.mark.sampled(3)
def test_rpcctl_works_during_an_outage(rig, transport, outage):
    mount = mount_on_eth1(rig, transport, "3", "nconnect=2")
    client, server = rig.pair.client, rig.pair.server
    assert mount.statfs(4).wait().stdout.split() == ["ok"] * 4
    xprts = client.run(f"grep -l {SERVER} {XPRTS}-rdma/dstaddr").stdout.split()
    xprts = [path.removesuffix("/dstaddr") for path in xprts]
    (second,) = (path for path in xprts if "main_xprt=0" in client.read(f"{path}/xprt_info"))

    server.nfsd.stop()
    server.run(f"ip address add {OTHER}/24 dev eth1")
    if outage == "silent":
        server.run(
            f"ip address delete {SERVER}/24 dev eth1; ip address replace {OTHER}/24 dev eth1"
        )
    calls = mount.statfs(6)
    wait_for_calls(client, 6)

    for state in ("offline", "online"):
        client.write(f"{second}/xprt_state", state, timeout=20)
        assert ("OFFLINE" in client.read(f"{second}/xprt_state")) == (state == "offline")
    for path in xprts:
        client.write(f"{path}/dstaddr", OTHER, timeout=20)
    for state in ("offline", "remove"):
        client.write(f"{second}/xprt_state", state, timeout=20)
    assert calls.running and not calls.output

    server.nfsd.start()
    assert calls.wait().stdout.split() == ["ok"] * 6
    assert transport == "c" or all(
        row["peer"].startswith(OTHER) for row in client.connections("client")
    )
    # The C module lets go only when the server has confirmed the disconnect, over eth1.
    mount.unmount()
    client.unload()
