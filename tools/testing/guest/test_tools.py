# SPDX-License-Identifier: GPL-2.0
"""The usual NFS tools, unchanged, on a mount that has moved a known amount."""

import re
from types import SimpleNamespace

import pytest

from harness import PORT
from harness.ctl import NOBODY

SIZE, WRITES, READS = 65536, 12, 8
EXPORTER = "127.0.0.1:9100"


def nfsstat(guest, side):
    """The NFSv3 calls since boot, as `client` or `server`."""
    text = guest.run(f"nfsstat -{side[0]} -3 -l").stdout
    return {name: int(count) for name, count in re.findall(rf"v3 {side} +(\w+): +(\d+)", text)}


@pytest.mark.shares
class TestTools:
    @pytest.fixture
    def live(self, pair):
        return pair.once(lambda: self.move_data(pair))

    def move_data(self, pair):
        """NFSv3 is silent when idle, so every tool must see the same figures."""
        client, server = pair.configure().client, pair.server
        mount = pair.mount("3")
        before = {"client": nfsstat(client, "client"), "server": nfsstat(server, "server")}
        client.run(
            f"dd if=/dev/zero of={mount}/file oflag=direct bs={SIZE} count={WRITES}\n"
            f"dd if={mount}/file of=/dev/null iflag=direct bs={SIZE} count={READS}"
        )
        line = client.connection("client")
        assert line["bytes_sent"] >= WRITES * SIZE and line["bytes_received"] >= READS * SIZE
        return SimpleNamespace(client=client, server=server, mount=mount, line=line, before=before)

    def test_mountstats(self, live):
        text = live.client.run(f"mountstats --xprt {live.mount}").stdout
        assert "Transport protocol: rdma" in text
        figures = {name: int(value) for name, value in re.findall(r"\t(.+): (\d+)", text)}
        expected = {
            "Connect count": 1,
            "RPC requests": live.line["sends"],
            "RPC replies": live.line["receives"],
            "Read segments": WRITES,
            "Write segments": READS,
            "XIDs not found": 0,
            "Failed marshals": 0,
            "Bad replies": 0,
        }
        assert {name: figures[name] for name in expected} == expected
        assert figures["RDMA received"] >= READS * SIZE

    def test_nfsiostat(self, live):
        text = live.client.run(f"nfsiostat {live.mount}").stdout
        for operation in ("read", "write"):
            (row,) = re.findall(rf"^{operation}: .*\n(.*)", text, re.M)
            rate, _, kib_each, retransmissions, *_, errors, _ = row.split()
            assert float(rate) > 0
            assert SIZE / 1024 < float(kib_each) < SIZE / 1024 + 1
            assert (retransmissions, errors) == ("0", "0")

    def test_nfsstat(self, live):
        for side, before in live.before.items():
            after = nfsstat(getattr(live, side), side)
            moved = [after[name] - before.get(name, 0) for name in ("read", "write")]
            assert moved == [READS, WRITES], side
        assert f"proto=rdma,port={PORT}" in live.client.run("nfsstat -m").stdout

    def test_rpcctl(self, live):
        text = live.client.run("rpcctl xprt show").stdout
        address, port = live.line["local"].split(":")
        assert address == live.client.address
        pattern = (
            rf"rdma, {live.server.address}, port {PORT}, state <CONNECTED,BOUND>, main\n"
            rf"\tSource: {address}, port {port}, .*\n\tCongestion: cur 0, win (\d+),"
        )
        (window,) = re.findall(pattern, text)
        # sunrpc counts a credit as 256.
        assert int(window) == live.line["credits"] * 256

    def test_sysfs_has_the_source_address(self, live):
        job = live.client.run("cat /sys/kernel/sunrpc/xprt-switches/*/xprt-*-rdma/srcaddr")
        assert job.stdout == f"{live.client.address}\n"

    def test_node_exporter(self, live):
        exporter = live.client.start(
            "exec prometheus-node-exporter --collector.disable-defaults --collector.mountstats "
            f"--web.disable-exporter-metrics --web.listen-address={EXPORTER} 2>&1"
        )
        exporter.expect("Listening on")
        text = live.client.run(f"busybox wget -q -O - http://{EXPORTER}/metrics").stdout
        exporter.kill()
        assert 'node_scrape_collector_success{collector="mountstats"} 1' in text, exporter

        def metric(name, label=""):
            pattern = rf'^node_mountstats_nfs_{name}_total{{.*{label}.*protocol="rdma".*}} (\S+)$'
            (value,) = re.findall(pattern, text, re.M)
            return float(value)

        assert metric("direct_write_bytes") == WRITES * SIZE
        assert metric("operations_requests", 'operation="READ"') == READS
        assert metric("transport_sends") == live.line["sends"]
        assert metric("transport_receives") == live.line["receives"]
        assert metric("transport_bad_transaction_ids") == 0

    def test_error_counters_stay_at_zero(self, live):
        for guest, role in ((live.client, "client"), (live.server, "server")):
            line = guest.connection(role)
            assert line["receives"] >= READS + WRITES
            assert (line["bad_messages"], line["reconnects"], line["last_error"]) == (0, 0, "-")
        listeners = live.server.connections("listener")
        assert sum(line["accepted"] for line in listeners) == 1
        assert {(line["refused"], line["last_error"]) for line in listeners} == {(0, "-")}

    def test_only_root_reads_the_status_file(self, live):
        files = "/sys/module/rpcrdma/version /proc/fs/rpcrdma/connections"
        job = live.client.run(f"{NOBODY} cat {files}", check=False)
        assert job.stdout.endswith("-rust\n")
        assert "connections: Permission denied" in job.stderr
