# SPDX-License-Identifier: GPL-2.0
"""Many connections come back at once after a restart. With -s, each test prints its time."""

import time

import pytest

from harness import Mount
from harness.nfs import start_statfs

CONNECTIONS = 16
SPIN = "for n in 1 2 3 4 5 6; do while :; do :; done & done; wait"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("client", "server", "mounts", "machine"),
    [
        ("rust", "rust", 12, "idle"),
        *(
            slow(client, server, 30, machine)
            for machine in ("idle", "busy")
            for client in ("rust", "c")
            for server in ("rust", "c")
        ),
    ],
)
def test_crowd_needs_one_accept_each(rig, client, server, mounts, machine):
    pair = rig.pair.configure(client, server, nfsd=False)
    # So that they fit a guest.
    pair.client.sysctl("rdma_slot_table_entries", 16)
    pair.server.sysctl("svc_rdma/max_requests", 16)
    pair.server.nfsd.start()
    addresses = [f"192.0.2.{100 + number}" for number in range(mounts)]

    def for_each_address(verb):
        lines = "".join(f"address {verb} {address}/32 dev eth0\n" for address in addresses)
        return f"ip -batch - <<END\n{lines}END"

    pair.server.run(for_each_address("add"))
    pair.server.defer(for_each_address("delete"))
    crowd = [Mount(pair.client, f"/mnt/{address}") for address in addresses]
    for mount, address in zip(crowd, addresses, strict=True):
        pair.client.run(mount.command(address, "3", f"nconnect={CONNECTIONS},noacl"))
    total = mounts * CONNECTIONS

    # So far each has carried only a NULL call, for which sunrpc does not keep them all.
    assert start_statfs(pair.client, CONNECTIONS, crowd).wait(120).stdout == "ok\n" * total
    pair.server.nfsd.stop()
    pair.server.wait_until(lambda: not rig.server.count("live_cqs"), "the connections to end")
    if client == "rust" and server == "rust":
        # An attempt within 0.5 s of a close is a short one, since the server may be leaving.
        pair.client.wait_until(lambda: not rig.client.count("live_cqs"), "the client to learn that")
        time.sleep(0.5)
    pair.server.nfsd.start()

    spinners = [pair.server.start(SPIN)] if machine == "busy" else []
    before, began = rig.server.count("qps_created"), time.monotonic()
    assert start_statfs(pair.client, CONNECTIONS, crowd).wait(120).stdout == "ok\n" * total
    accepts, took = rig.server.count("qps_created") - before, time.monotonic() - began
    # sunrpc may give a connection two of the calls, and another none.
    used = rig.server.count("live_qps")
    print(
        f"\n{client} client, {server} server, {machine}: {accepts} accepts for {used}, {took:.1f} s"
    )
    for spinner in spinners:
        spinner.kill()
    assert used >= total * 0.9
    # The C server lets sunrpc evict some, and loses disconnect requests, whoever its client is.
    if server == "rust":
        assert accepts <= used * 1.02
        assert not rig.client.lines("timed out|stopped responding")
    if client == "c":
        # It would wait for each disconnect to be confirmed, for over a minute if one is lost.
        pair.check_consoles()
        pair.power_off()
