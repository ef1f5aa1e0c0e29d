# SPDX-License-Identifier: GPL-2.0
"""`doctor` and `check` against servers and mounts that are broken, and would seem fine."""

import contextlib
import re

import pytest

from harness import PORT
from harness.ctl import CTL, NOBODY, causes, report

QUICK = "--timeout 4"
LINE = r"RPCRDMA (OK|WARNING|CRITICAL|UNKNOWN) - (.*) \| mounts=\d+ clients=\d+ oldest_call=\d+ms\n"


def check(guest, arguments="", prefix=""):
    """The status and the message, which must be one line with the exit code for that status."""
    job = guest.run(f"{prefix} {CTL} check {arguments}", check=False)
    status, message = re.fullmatch(LINE, job.stdout).groups()
    assert job.status == ["OK", "WARNING", "CRITICAL", "UNKNOWN"].index(status)
    return status, message


def is_critical(guest, arguments, words):
    status, message = check(guest, arguments)
    assert status == "CRITICAL" and words in message, message


def export_check(guest, target, status=0):
    found = report(guest, f"doctor {target}", status)
    return found["problem"]["cause"] if status else found["checks"][-1]["result"]


@contextlib.contextmanager
def versions(server, setting, undo):
    def restart(text):
        server.nfsd.stop()
        server.write("/proc/fs/nfsd/versions", text)
        server.write("/proc/fs/nfsd/portlist", f"rdma {PORT}\n")
        server.write("/proc/fs/nfsd/threads", "4\n")

    restart(f"{setting}\n")
    try:
        yield
    finally:
        restart(f"{undo}\n")


def test_server_without_threads(pair):
    client, server = pair.client, pair.configure(nfsd=False).server
    server.nfsd.prepare()
    assert causes(server) == ["no-threads"]
    for listener in ("tcp 2049", f"rdma {PORT}"):
        server.write("/proc/fs/nfsd/portlist", f"{listener}\n")
    assert causes(server) == ["no-threads"]
    is_critical(server, "", "no threads")
    assert causes(client, f"server {QUICK}") == ["server-no-threads"]
    server.write("/proc/fs/nfsd/threads", "2\n")
    assert causes(server, status=0) == causes(client, "server", 0) == []
    assert check(server) == ("OK", "nfsd has 2 threads")
    assert "failed in the last" in server.run(f"{CTL} doctor").stdout


@pytest.mark.slow
def test_server_whose_threads_are_all_stuck(pair):
    server = pair.configure(nfsd=False).server
    server.nfsd.start(threads=1)
    server.nfsd.use_disk()
    server.write("/export/file", "")
    job = pair.mount("3").prepare_write(4096)
    with server.nfsd.frozen():
        job.send("\n")
        server.nfsd.wait_for_frozen_threads(1)
        assert causes(server, QUICK) == ["no-free-thread"]
        assert causes(pair.client, f"/mnt/nfs {QUICK}") == ["no-answer", "server-no-threads"]
        stopping = server.start("rpc.nfsd 0")
        server.run("until grep -qs ' svc_' /proc/$(pgrep -x rpc.nfsd)/stack; do sleep 0.1; done")
        is_critical(server, "--timeout 2", "nfsd's files do not answer")
    stopping.wait()
    server.nfsd.start()
    job.wait()


def test_hung_mountd(pair):
    client, server = pair.configure().client, pair.server
    pair.mount("3")
    server.nfsd.stall()
    assert causes(server, QUICK) == ["mountd-hung"]
    assert causes(client, f"server {QUICK}") == ["mountd-hung", "no-answer"]
    is_critical(client, "--timeout 2", "/mnt/nfs: the server has not answered")

    # As on a server with NFSv4 alone.
    server.defer("nft flush ruleset")
    server.run(
        "nft add table inet t; nft add chain inet t c '{ type filter hook input priority 0; }'\n"
        "nft add rule inet t c tcp dport 111 drop"
    )
    assert causes(server, QUICK) == ["mountd-hung"]
    assert causes(client, f"server {QUICK}")[0] == "mountd-hung"
    server.nfsd.resume()
    assert causes(server, QUICK, 0) == causes(client, f"server {QUICK}", 0) == []
    hidden = "unshare --pid --fork --mount-proc sh -ec "
    hidden += """'mount -t nfsd nfsd /proc/fs/nfsd; exec "$@"' sh"""
    assert causes(server, QUICK, prefix=hidden) == ["no-mountd"]


def test_mount_whose_connection_is_down(pair):
    client = pair.configure().client
    mount = pair.mount("3")
    assert check(client, mount) == check(client, mount, NOBODY) == ("OK", "/mnt/nfs answers")
    is_critical(client, f"{mount} /etc", "/etc is not mounted over RDMA")
    pair.server.nfsd.stop()
    client.wait_until(lambda: client.connection("client")["failures"], "the loss")
    status, message = check(client, f"--passive {mount}")
    assert status == "WARNING" and message.endswith("is down: the peer closed the connection")
    assert client.connection("client")["failed_connects"] == 0

    status, message = check(client, f"--timeout 2 {mount}", f"PATH={mount}/bin:$PATH")
    assert status == "CRITICAL" and "the peer refused the connection" in message
    assert "connection-down" in causes(client, "--timeout 2")
    assert causes(client, f"{mount} --timeout 3") == ["connection-down", "server-no-nfs"]
    assert client.run("pgrep -x stat -r D,S,R", check=False).stdout == ""
    pair.server.nfsd.start()
    assert check(client, mount)[0] == "OK"


def test_mount_whose_export_is_gone(pair):
    server = pair.configure().server
    server.run("mkdir /export/folder")
    pair.client.run(f"mkdir -p /mnt/nfs; mount server:/folder /mnt/nfs -o proto=rdma,port={PORT}")
    server.run("rmdir /export/folder")
    is_critical(pair.client, "/mnt/nfs", "Stale file handle")


def test_export_is_looked_up(pair):
    client, server = pair.configure().client, pair.server
    server.run("mkdir /export/folder /run/private; exportfs -o fsid=7 192.0.2.9:/run/private")
    server.defer("exportfs -u 192.0.2.9:/run/private; rmdir /run/private")
    for target in ("server:/", "server:/folder", "[2001:db8::1]:/folder/"):
        assert export_check(client, target) == "ok"
    assert export_check(client, "server:/export") == "warning"
    assert export_check(client, "server:/nothing", 1) == "no-export"
    assert export_check(client, "server:/run/private", 1) == "not-exported"
    with versions(server, "-4.0", "+4.0"):
        assert "-4.0" in server.read("/proc/fs/nfsd/versions")
        assert export_check(client, "server:/folder") == "ok"
        assert export_check(client, "server:/nothing", 1) == "no-export"
        assert server.run("ls /proc/fs/nfsd/clients").stdout == ""
    with versions(server, "-4", "+4"):
        assert export_check(client, "server:/export") == "ok"
        assert export_check(client, "server:/export/folder", 3) == "export-unchecked"


def test_soft_adapter_whose_manager_is_stuck(rig):
    client = rig.start().pair.client
    mount = rig.pair.mount("3")
    client.defer("ip link set eth0 up; ip address replace 2001:db8::2/64 dev eth0 nodad")
    client.run("ip link set eth0 down")
    mount.disconnect()
    client.wait_until(
        lambda: "state ERR" in client.run("rdma resource show qp type GSI").stdout, "rxe's fault"
    )
    client.run("ip link set eth0 up")
    state = "/sys/class/infiniband/rxe0/ports/1/state"
    client.wait_until(lambda: "ACTIVE" in client.read(state), "the port")
    problem = report(client, "doctor --timeout 2", 1)["problem"]
    assert problem["cause"] == "manager-stuck"
    is_critical(client, "--passive", "GSI queue pair")
    client.run(re.findall("`(.*?)`", problem["fix"])[0])
    assert check(client, f"--timeout 30 {mount}")[0] == "OK"


@pytest.mark.slow
def test_check_works_on_the_c_module_and_says_so(pair):
    mount = pair.configure(client="c").mount("3")
    assert check(pair.client, mount) == (
        "WARNING",
        "the Rust module is not in use: rpcrdma, the kernel's C module",
    )
    with pair.server.nfsd.stalled():
        is_critical(pair.client, f"--timeout 2 {mount}", "has not answered")
