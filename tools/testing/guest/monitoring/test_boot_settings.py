# SPDX-License-Identifier: GPL-2.0
"""Lines in sysctl.d hold from the moment that the module is loaded."""

import pytest

from harness import CHECKOUT, Mount

FLAG = "/sys/module/rpcrdma/parameters/configuring"
FILE = "/etc/sysctl.d/90-rdma.conf"
RULE = "/etc/modprobe.d/zz-rpcrdma.conf"


def install(guest, settings):
    guest.add_device()
    guest.install("rust")
    guest.run(f"mkdir -p /etc/modprobe.d; cp {CHECKOUT}/packaging/fallback.conf {RULE}")
    guest.write(FILE, settings)
    guest.defer(f"rm {RULE} {FILE}")
    assert guest.loaded() is None


def test_settings_hold_for_the_mount_and_the_listener_that_load_the_module(pair):
    client, server = pair.client, pair.server
    install(server, "sunrpc.svc_rdma.max_req_size = 16384\n")
    install(
        client,
        "# Tuning\r\n\r\nsunrpc.rdma_tos = 999\r\n  sunrpc.rdma_slot_table_entries=24\r\n"
        "sunrpc/rdma_max_inline_read = 8192\r\n-sunrpc.rdma_max_inline_write\t= 2048\r\n"
        "kernel.domainname = untouched",
    )
    server.nfsd.start()
    pair.mount()
    line = client.connection("client")
    keys = ("connects", "max_credits", "inline_receive", "inline_send", "peer_inline_send")
    assert [line[key] for key in keys] == [1, 24, 8192, 2048, 16384]
    assert client.read(FLAG) == server.read(FLAG) == "N\n"
    assert "rpcrdma: not all settings were applied: sysctl: setting key" in client.log()
    assert "untouched" not in client.read("/proc/sys/kernel/domainname")


@pytest.mark.debug
def test_another_mount_cannot_overtake_the_settings(pair):
    client = pair.configure().client
    client.unload()
    client.run("modprobe rpcrdma configuring=1")
    job = client.start(Mount(client).command(pair.server.address))
    client.wait_until(
        lambda: "rpcrdma" in client.run("cat /proc/$(pgrep mount.nfs)/stack", check=False).stdout,
        "the mount to wait",
    )
    client.sysctl("rdma_slot_table_entries", 24)
    client.write(FLAG, 0)
    job.wait()
    assert client.connection("client")["max_credits"] == 24
