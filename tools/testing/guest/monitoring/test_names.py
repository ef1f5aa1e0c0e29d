# SPDX-License-Identifier: GPL-2.0
"""Mounts by their paths, and clients by their addresses."""

import shlex

import pytest

from harness.ctl import CTL, report

COUNTERS = ["connects", "sends", "receives", "bytes_received", "latency_sum_us", "queue_wait_us"]
ODD = '/mnt/a \x1b[2J"b|\nc'


def test_status_and_top_name_the_mount_that_holds_a_path(pair):
    client = pair.configure().client
    pair.server.run("mkdir /export/folder")
    pair.mount("3", "nconnect=2").statfs(4).wait()
    pair.mount("3", path="/mnt/six", ipv6=True)
    pair.mount("4.2", "proto=tcp", path="/mnt/tcp")
    odd = shlex.quote(ODD)
    client.run(f"mkdir -p {odd}; mount --bind /mnt/six {odd}; ln -s /mnt/nfs/folder /mnt/link")
    client.defer("rm /mnt/link")
    first, second, third = (row["id"] for row in client.connections("client"))

    def mounts(path=""):
        return {row["point"]: row["ids"] for row in report(client, f"status {path}")["mounts"]}

    assert mounts() == {"/mnt/nfs": [first, second], "/mnt/six": [third], ODD: [third]}
    assert mounts(odd) == {ODD: [third]}
    for path, words in (("/mnt/tcp", "NFS over TCP"), ("/etc", "overlay"), ("/no", "No such")):
        error = report(client, f"status {path}", 1)["error"]
        assert error["cause"] == "not-mounted" and words in error["message"]
    for command in ("status", "top -n 1 -i 0.1", f"check {odd}", "metrics"):
        text = client.run(f"{CTL} {command}").stdout
        assert "\x1b" not in text and "|\nc" not in text
    assert "\n/mnt/six +1 " in client.run(f"{CTL} top -n 1 -i 0.1").stdout

    # None of it may touch the mount.
    pair.server.nfsd.stop()
    for path in ("/mnt/nfs/", "/mnt/nfs/folder/file", "/mnt/link", "/mnt/six/../nfs"):
        assert mounts(path) == {"/mnt/nfs": [first, second]}
    assert {row["failed_connects"] for row in client.connections("client")} == {0}
    pair.server.nfsd.start()


@pytest.mark.debug
def test_clients_totals_outlast_their_connections_whose_ends_are_listed(rig):
    pair = rig.start().pair
    client, server = pair.client, pair.server
    mount = pair.mount("3", "nconnect=2")
    pair.mount("3", path="/mnt/six", ipv6=True)
    client.run(f"dd if=/dev/zero of={mount}/file bs=1M count=4 oflag=direct")

    def clients():
        return {row["client"]: row for row in server.status("clients")}

    before, lines = clients(), server.connections("server")
    ours = [line for line in lines if line["peer"].startswith("192.0.2.2:")]
    assert (before["192.0.2.2"]["connections"], before["-"]["connections"]) == (2, 3)
    for key in COUNTERS:
        assert before["192.0.2.2"][key] == sum(line[key] for line in ours)
        assert before["-"][key] == sum(line[key] for line in lines)

    mount.unmount()
    server.wait_until(lambda: not clients()["192.0.2.2"]["connections"], "the client to leave")
    rig.server.qp_event("qp_fatal")
    server.wait_until(lambda: clients()["-"]["failures"], "the other to fail")
    for name, row in clients().items():
        assert all(row[key] >= before[name][key] for key in COUNTERS)
        assert row["failures"] == (name != "192.0.2.2")
    assert clients()["192.0.2.2"]["gone"] != "-"

    failed, *orderly = report(server, "status")["departures"]
    assert failed["peer"].startswith("[2001:db8::2]:") and failed["failed"]
    assert "the device reported an error" in failed["reason"]
    assert {row["peer"] for row in orderly} == {line["peer"] for line in ours}
    assert {(row["failed"], row["reason"]) for row in orderly} == {
        (0, "the peer closed the connection")
    }
    text = server.run(f"{CTL} status").stdout
    assert "\n192.0.2.2   gone " in text and f"\n  {failed['reason']}\n" in text
    assert (
        server.run("unshare -n cat /proc/fs/rpcrdma/clients /proc/fs/rpcrdma/departures").stdout
        == ""
    )


@pytest.mark.debug
def test_counters_never_run_backwards_while_connections_come_and_go(pair):
    mount = pair.configure().mount("3", "nconnect=4")
    server = pair.server
    reader = server.start(
        "until [ -e /run/done ]; do cat /proc/fs/rpcrdma/connections /proc/fs/rpcrdma/departures "
        ">/dev/null; head -n 1 /proc/fs/rpcrdma/clients; done; rm /run/done"
    )
    for _ in range(5):
        mount.disconnect()
        mount.statfs(8).wait()
    server.write("/run/done", "")
    readings = [
        dict(field.split("=") for field in line.split())
        for line in reader.wait().stdout.splitlines()
    ]
    for key in COUNTERS:
        values = [int(reading[key]) for reading in readings]
        assert values == sorted(values) and values[-1] > values[0], key


@pytest.mark.debug
def test_reader_that_has_stopped_halfway_holds_up_neither_a_connect_nor_unloading(pair):
    mount = pair.configure().mount("3", "nconnect=2")
    halting = "{ dd bs=10 count=1; echo; read -r _ <&3; cat; } 3<&0 </proc/fs/rpcrdma/"
    files = ((pair.client, "mounts"), (pair.server, "connections"), (pair.server, "clients"))
    readers = [guest.start(halting + name) for guest, name in files]
    for reader in readers:
        reader.readline()
    pair.mount("3", path="/mnt/six", ipv6=True).unmount()
    readers[0].send("\n")
    assert readers[0].wait().stdout.count(" xprt=") == 2
    mount.unmount()
    pair.server.nfsd.stop()
    pair.server.unload()
    assert readers[1].running and readers[2].running
