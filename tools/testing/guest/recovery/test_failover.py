# SPDX-License-Identifier: GPL-2.0
"""An address leaves its adapter, or its port."""

import pytest

ADDRESS = {"server": "198.51.100.1", "client": "198.51.100.2"}
ACTIVE_PORT = "/sys/class/net/bond0/bonding/active_slave"
OTHER = {"server": "client", "client": "server"}


def add_switch(rig, side):
    """Makes an end hear, and be heard on, both of the other's ports."""
    rig.hosts[side].guest.add_bond(ADDRESS[side], "broadcast")


def start(rig):
    rig.pair.each(lambda guest: guest.load("c" if rig.pair.c_only else "rust"))
    rig.listen_on(ADDRESS["server"])
    mount = rig.pair.client.mount(rig.pair.server, "4.2", address=ADDRESS["server"])
    return rig.run(mount)


def fail_over(rig, guest):
    """Changes the active port, and waits until both ends have only the same new connection."""
    client, server = rig.pair.client, rig.pair.server
    old = client.connection("client")["local"]
    guest.write(ACTIVE_PORT, "eth1" if guest.read(ACTIVE_PORT).strip() == "eth2" else "eth2")

    def replaced():
        guest.revive_manager("rxebond", "bond0")
        new = client.connection("client")
        peers = [row["peer"] for row in server.connections("server")]
        return new["state"] == "connected" and new["local"] != old and peers == [new["local"]]

    guest.wait_until(replaced, "both ends to replace the connection")


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.slow
def test_bond_failover_ends_a_connection_once(rig, side):
    host = rig.hosts[side]
    add_switch(rig, OTHER[side])
    host.guest.add_bond(ADDRESS[side], "active-backup fail_over_mac active")
    work = start(rig)
    # A disconnect seldom gets out during a failover, so the server must find the loss by itself.
    rig.pair.server.sysctl("svc_rdma/probe_interval_ms", 500)
    for _ in range(2):
        fail_over(rig, host.guest)
        work.progress()
    assert "RDMA CM addr change" in host.guest.log()
    assert rig.pair.server.connection("listener")["state"] == "listening"
    work.finish()
    work.mount.unmount()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("side", ["client", "server"])
def test_address_moves_to_a_second_adapter(rig, side):
    host, address = rig.hosts[side], f"{ADDRESS[side]}/24"
    add_switch(rig, OTHER[side])
    host.guest.defer("ip address flush eth2; ip link set eth2 down")
    # Both ports hear each ARP request, and only the one with the address may answer.
    host.guest.write("/proc/sys/net/ipv4/conf/eth2/arp_ignore", "1")
    host.guest.run(
        "ip link set eth1 mtu 9000 up; ip link set eth2 mtu 9000 up\n"
        f"ip address add {address} dev eth1"
    )
    first, second = (host.guest.add_device("rxe", port) for port in ("eth1", "eth2"))
    work = start(rig)
    assert host.guest.connection(side)["device"] == first

    host.kill(first)
    host.guest.remove_device(first)
    host.guest.run(
        f"ip address flush eth1; ip link set eth1 down; ip address add {address} dev eth2"
    )
    # What the gratuitous ARP of a cluster manager does.
    rig.hosts[OTHER[side]].guest.run("ip neighbour flush dev bond0")
    work.progress()
    assert host.guest.connection(side)["device"] == second
    work.finish()
    work.mount.unmount()
