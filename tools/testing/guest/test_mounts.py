# SPDX-License-Identifier: GPL-2.0
"""Other ways to mount: IPv6, several connections, network namespaces, and swap."""

import re

import pytest

from harness import EXPORT, PORT, Mount, load
from harness.exact import exact, round_trip

STATUS = "/proc/fs/rpcrdma/connections"
RECEIVES = "/proc/sys/sunrpc/svc_rdma/rdma_stat_recv"
NO_CAPABILITIES = "setpriv --bounding-set=-all"


@pytest.mark.parametrize("provider", ["rxe", "siw"])
def test_ipv6(pair, provider):
    mount = pair.configure(provider=provider).mount(ipv6=True)
    round_trip(pair, mount)
    assert "proto=rdma6" in mount.stats()
    assert mount.xprt().connects == 1
    assert pair.client.connection("client")["peer"] == f"[{pair.server.address6}]:{PORT}"
    assert pair.server.connection("server")["peer"].startswith(f"[{pair.client.address6}]:")


@pytest.mark.debug
def test_nconnect(pair):
    mount = pair.configure().mount("4.1", "nconnect=4,rsize=65536,wsize=65536")
    round_trip(pair, mount)
    assert len(mount.xprts()) == 4
    for xprt in mount.xprts():
        assert xprt.connects == 1
        assert xprt.read_chunks > 0
        assert xprt.write_chunks > 0
    assert len(pair.client.connections("client")) == len(pair.server.connections("server")) == 4


def enter_namespace(guest, address):
    """Moves eth1 to a network namespace, and gives the prefix that runs a command there."""
    guest.run("ip netns add inner; ip link set eth1 netns inner")
    guest.defer("ip -n inner link set eth1 netns 1; ip netns delete inner")
    guest.run(
        "ip -n inner -batch - <<END\n"
        f"link set lo up\nlink set eth1 mtu 9000 up\naddress add {address}/25 dev eth1\nEND"
    )
    inside = "nsenter --net=/run/netns/inner"
    guest.run(f"{inside} rdma link add rxe1 type rxe netdev eth1")
    guest.defer(f"{inside} rdma link delete rxe1")
    return inside


# A second NFS server, with daemons of its own, that stops when its stdin says so.
INNER_SERVER = f"""
mount -t tmpfs run /run
mount -t nfsd nfsd /proc/fs/nfsd
mkdir /run/rpcbind
rpcbind -f &
until rpcinfo -p 127.0.0.1 >/dev/null 2>&1; do sleep 0.1; done
rpc.mountd --foreground &
until rpcinfo -t 127.0.0.1 mountd 3 >/dev/null 2>&1; do sleep 0.1; done
rpc.nfsd --no-nfs-version 4 --rdma={PORT} 2
echo serving
wait
"""


@pytest.mark.only_on("stock", "debug")
def test_network_namespaces(pair):
    """Neither end has a route to the other from its first namespace. 6.12's rxe has no others."""
    client, server = pair.client, pair.server
    pair.configure(nfsd=False).server.nfsd.prepare()
    in_client = enter_namespace(client, "192.0.2.130")
    in_server = enter_namespace(server, "192.0.2.129")
    server.start(f"{in_server} unshare --mount sh -ec '{INNER_SERVER}'").expect("serving")
    assert server.nfsd.listeners() == []

    mount = Mount(client)
    client.run(f'{in_client} sh -ec "{mount.command("192.0.2.129", "3")}"')
    try:
        client.run(exact("create", f"{mount}/files", "buffered"))
        server.run(exact("verify", f"{EXPORT}/files", "buffered"))
        client.run("echo 1 >/proc/sys/vm/drop_caches")
        client.run(exact("verify", f"{mount}/files", "buffered"))
        xprt = mount.xprt()
        assert xprt.connects == 1
        assert xprt.rdma_bytes_replied >= 2 << 20
        for guest, inside, role in ((client, in_client, "client"), (server, in_server, "server")):
            status = guest.run(f"{inside} cat {STATUS}").stdout
            assert re.search(rf"role={role} state=connected .*device=rxe1", status)
            netns = guest.run(f"{inside} stat -Lc %i /proc/self/ns/net").stdout.strip()
            assert set(re.findall(r"netns=(\d+)", status)) == {netns}
            # The host's root sees it too, but not without its capabilities.
            assert guest.connection(role)["netns"] == int(netns)
            assert guest.run(f"{NO_CAPABILITIES} cat {STATUS}").stdout == ""
        counts = [int(server.run(f"{prefix} cat {RECEIVES}").stdout) for prefix in (in_server, "")]
        assert counts[0] == counts[1] > 0
    finally:
        mount.unmount()
        client.unload()
        # nfsd must stop while its rpcbind still answers.
        server.run(
            f"{in_server} unshare --mount sh -ec "
            "'mount -t nfsd nfsd /proc/fs/nfsd; echo 0 >/proc/fs/nfsd/threads'"
        )


def test_container_sees_nothing_of_the_host(pair):
    pair.configure().mount("3")
    receives = pair.server.sysctl("svc_rdma/rdma_stat_recv")
    for container in ("unshare -n", f"unshare -n {NO_CAPABILITIES}"):
        for guest in pair.guests:
            assert guest.run(f"{container} cat {STATUS}").stdout == ""
            assert "state=connected" in guest.run(f"{NO_CAPABILITIES} cat {STATUS}").stdout
        assert pair.server.run(f"{container} cat {RECEIVES}").stdout == "0\n"
        pair.server.run(f"{container} sh -c 'echo 0 >{RECEIVES}'")
    assert pair.server.sysctl("svc_rdma/rdma_stat_recv") == receives > 0


@pytest.mark.slow
def test_swap(pair):
    client, group = pair.client, "/sys/fs/cgroup/small"
    mount = pair.configure().mount()
    pair.server.run(
        f"fallocate -l 64M {EXPORT}/swap; chmod 600 {EXPORT}/swap; mkswap {EXPORT}/swap"
    )
    client.run(f"swapon {mount}/swap")
    client.defer(f"swapoff {mount}/swap")
    client.run(
        "mount -t cgroup2 cgroup2 /sys/fs/cgroup\n"
        "echo +memory >/sys/fs/cgroup/cgroup.subtree_control\n"
        f"mkdir {group}; echo 8M >{group}/memory.high"
    )
    client.defer(f"rmdir {group}; umount /sys/fs/cgroup")

    client.run(f"echo $$ >{group}/cgroup.procs; {load('occupy', 14)}", 180)

    line = client.connection("client")
    assert min(line["bytes_sent"], line["bytes_received"]) > 4 << 20
    assert mount.xprt().connects == 1
