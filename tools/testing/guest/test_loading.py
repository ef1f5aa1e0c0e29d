# SPDX-License-Identifier: GPL-2.0
"""Loading, autoloading, listeners and unloading."""

import re

import pytest

from harness import EXPORT, PORT, Guest
from harness.exact import round_trip


def install_only(pair):
    module = "c" if pair.c_only else "rust"
    for guest in pair.guests:
        guest.install(module)
    pair.each(Guest.add_device)
    assert [guest.loaded() for guest in pair.guests] == [None, None]
    return module


def test_aliases_find_our_module(pair):
    pair.client.install("rust")
    for name in ("rpcrdma", "xprtrdma", "svcrdma", "rpcrdma6"):
        last = pair.client.run(f"modprobe --show-depends {name}").stdout.split()[-1]
        assert last.endswith("/updates/rpcrdma.ko"), name


@pytest.mark.parametrize("ipv6", [False, True], ids=["rdma", "rdma6"])
def test_nfsd_and_mount_autoload(pair, ipv6):
    module = install_only(pair)
    pair.server.nfsd.start()
    assert pair.server.loaded() == module
    mount = pair.mount(ipv6=ipv6)
    assert pair.client.loaded() == module
    round_trip(pair, mount, "symlinks")


LISTENERS = {
    "portlist": ("echo 'rdma 20050' >/proc/fs/nfsd/portlist", ["0.0.0.0", "[::]"]),
    "nfsdctl": ("nfsdctl listener +rdma::20050", ["0.0.0.0", "[::]"]),
    "nfsdctl-bound": (
        "nfsdctl listener +rdma:192.0.2.1:20050 '+rdma:[2001:db8::1]:20050'",
        ["192.0.2.1", "[2001:db8::1]"],
    ),
}


@pytest.mark.parametrize("way", LISTENERS)
@pytest.mark.sampled(2)
def test_listener(pair, way):
    command, addresses = LISTENERS[way]
    server = pair.configure(nfsd=False).server
    server.nfsd.prepare()
    server.run(f"{command}; nfsdctl threads 2")
    server.nfsd.end_grace()
    assert server.nfsd.listeners() == ["rdma 20050"] * 2
    wanted = {f"{address}:20050" for address in addresses}
    assert set(server.run("nfsdctl listener").stdout.split()) == {f"rdma:{a}" for a in wanted}

    for ipv6, netid in ((False, "rdma"), (True, "rdma6")):
        mount = pair.mount("4.2", f"proto={netid},port=20050", ipv6=ipv6)
        round_trip(pair, mount, "symlinks")
        mount.unmount()
    lines = server.connections("listener")
    assert {(line["local"], line["state"]) for line in lines} == {(a, "listening") for a in wanted}
    server.nfsd.stop()
    server.wait_until(lambda: not server.connections(), "the listeners to go")


def test_port_in_use_is_refused_and_secure_export_works(pair):
    server = pair.configure().server
    with pytest.raises(OSError, match=r"Address already in use|Cannot assign requested address"):
        server.write("/proc/fs/nfsd/portlist", f"rdma {PORT}\n")
    assert f"rpcrdma: listener 0.0.0.0:{PORT} cannot start: EADDRINUSE" in server.log()
    export = f"exportfs -o rw,no_root_squash,no_subtree_check,fsid=0,%s '*:{EXPORT}'"
    server.defer(export % "insecure")
    server.run(export % "secure")
    round_trip(pair, pair.mount(), "symlinks")


@pytest.mark.debug
def test_rmmod_waits_for_users_and_leaves_nothing(pair):
    def traces(guest):
        return guest.run(
            "ls -d /proc/fs/rpcrdma /proc/sys/sunrpc/*rdma*",
            check=False,
        ).stdout

    pair.configure()
    for _ in range(2):
        mount = pair.mount()
        round_trip(pair, mount, "symlinks")
        for guest in pair.guests:
            assert "in use" in guest.run("rmmod rpcrdma", check=False).stderr
            assert "svc_rdma" in traces(guest)
        mount.unmount()
        pair.client.unload()
        pair.server.nfsd.stop()
        pair.server.unload()
        for guest in pair.guests:
            assert traces(guest) == ""
            assert "rdma" not in guest.read("/proc/sys/sunrpc/transports")
            kinds = "for kind in cm_id pd cq mr; do rdma resource show $kind; done"
            assert "rpcrdma" not in guest.run(kinds).stdout
        pair.server.nfsd.start()


@pytest.mark.debug_only
def test_kunit_suites(pair):
    pair.client.load("rust")
    results = pair.client.run("cat /sys/kernel/debug/kunit/rpcrdma_*/results").stdout
    print(results)
    suites = re.findall(r"^ *# Subtest: (\S+)", results, re.M)
    assert suites
    assert re.findall(r"^ok \d+ (\S+)$", results, re.M) == suites
    planned = sum(map(int, re.findall(r"^ +1\.\.(\d+)$", results, re.M)))
    assert len(re.findall(r"^ +ok \d+ \S+$", results, re.M)) == planned > 0
