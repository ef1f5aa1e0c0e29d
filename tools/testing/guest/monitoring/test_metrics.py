# SPDX-License-Identifier: GPL-2.0
"""`metrics` through a real node-exporter, and `report`."""

import re
import shlex
import subprocess

import pytest

from harness import CHECKOUT, Mount
from harness.ctl import CTL, report

pytestmark = pytest.mark.shares("metrics")

EXPORTER = "127.0.0.1:9100"
FOLDER = "/var/lib/prometheus/node-exporter"
ODD = '/mnt/a"} 1\\\nb'


@pytest.fixture
def ends(pair):
    def set_up():
        client = pair.configure().client
        client.write("/proc/fs/rpcrdma/rails", "192.0.2.1 from 192.0.2.2\n")
        mount = pair.mount("4.2", "nconnect=2")
        client.run(f"dd if=/dev/zero of={mount}/file bs=1M count=2 oflag=direct")
        client.run(f"mkdir -p {shlex.quote(ODD)}; mount --bind {mount} {shlex.quote(ODD)}")

    pair.once(set_up)
    return pair


def samples(text):
    lines = (line.rpartition(" ") for line in text.splitlines() if line.startswith("rpcrdma_"))
    return {name: float(value) for name, _, value in lines}


def run_the_service(guest):
    unit = (CHECKOUT / "packaging/rpcrdma-metrics.service").read_text()
    setting, command = re.findall(r"^(?:Environment|ExecStart)=(.*)", unit, re.M)
    guest.run(f"{setting}; PATH={CTL.parent}; umask 077; {command}")


def test_promtool_passes_both_ends_and_the_alerts_and_docs_use_their_names(ends):
    names = set()
    for guest in ends.guests:
        text = guest.run(f"{CTL} metrics").output
        subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
        names |= set(re.findall(r"^# TYPE (\w+)", text.decode(), re.M))
    alerts = (CHECKOUT / "packaging/prometheus/alerts.yml").read_text()
    assert {name.removesuffix("_sum") for name in re.findall(r"rpcrdma_\w+", alerts)} <= names
    docs = set(re.findall(r"`(\w+)`", (CHECKOUT / "docs/metrics.md").read_text()))
    assert {re.sub("^rpcrdma_(mount_|server_client_|server_)?", "", name) for name in names} <= docs


def test_node_exporter_serves_what_the_service_writes(ends):
    client = ends.client
    client.defer(f"rm {FOLDER}/rpcrdma.prom")
    exporter = client.start(
        "exec setpriv --reuid=prometheus prometheus-node-exporter --collector.disable-defaults "
        f"--collector.textfile --web.listen-address={EXPORTER} 2>&1"
    )
    run_the_service(client)
    # A reader keeps the file that it has opened.
    old = client.read(f"{FOLDER}/rpcrdma.prom")
    reader = client.start(f"exec 3<{FOLDER}/rpcrdma.prom; echo >&2; read -r _; cat <&3")
    client.wait_until(lambda: reader.stderr, "the reader")
    Mount(client).statfs(3).wait()
    before = client.connections("client")
    run_the_service(client)
    after = client.connections("client")
    reader.send("\n")
    assert reader.wait().stdout == old != client.read(f"{FOLDER}/rpcrdma.prom")
    assert client.run(f"ls -A {FOLDER}").stdout == "rpcrdma.prom\n"

    exporter.expect("Listening on")
    text = client.run(f"busybox wget -q -O - http://{EXPORTER}/metrics").stdout
    exporter.kill()
    assert "\nnode_textfile_scrape_error 0\n" in text, exporter
    found, labels = samples(text), 'mountpoint="/mnt/nfs",server="192.0.2.1:20049"'
    for name, key, unit in (
        ("sent_bytes_total", "bytes_sent", 1),
        ("call_duration_seconds_sum", "latency_sum_us", 1e6),
    ):
        least, most = (sum(row[key] for row in rows) for rows in (before, after))
        assert 0 < least <= round(found[f"rpcrdma_mount_{name}{{{labels}}}"] * unit) <= most
    assert found[f'rpcrdma_mount_connections{{{labels},state="connected"}}'] == 2
    assert len(found) == len(samples(client.read(f"{FOLDER}/rpcrdma.prom")))


def test_server_has_totals_and_each_client(ends):
    found = samples(ends.server.run(f"{CTL} metrics").stdout)
    assert found['rpcrdma_server_client_connections{client="192.0.2.2"}'] == 2
    for name in ("received_bytes_total", 'client_received_bytes_total{client="192.0.2.2"}'):
        assert found[f"rpcrdma_server_{name}"] > 2 << 20
    job = ends.server.run(f"{CTL} metrics --output /no/file.prom", check=False)
    assert job.status == 3 and "cannot write /no/file.prom" in job.stderr


def test_report_has_all_that_a_bug_report_needs(ends):
    client = ends.client
    client.write("/dev/kmsg", "rpcrdma: a line of ours\n")
    client.write("/dev/kmsg", "other: a line of somebody's\n")
    path = report(client, "report")["file"]
    client.defer(f"rm {path}")
    assert client.run(f"stat -c %a {path}").stdout == "600\n"
    parts = re.split(r"^== (.*)\n", client.read(path), flags=re.M)[1:]
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for title, pattern in {
        "versions": rf"-rust, the Rust module\nLinux {re.escape(ends.kernel.release)} .*nfs-utils",
        "settings": r"sunrpc.rdma_tos = 0\n.*sunrpc.svc_rdma.max_requests = 128\n",
        "mounts": r"192.0.2.1:/ on /mnt/nfs \(.*proto=rdma",
        "/proc/fs/rpcrdma/connections": r"role=client state=connected .* latency_us=\d",
        "/proc/fs/rpcrdma/rails": "192.0.2.1 from",
        "adapter rxe0/1 (eth0)": r'"state":"ACTIVE".*\nsent_pkts = [1-9]',
        "log": "rpcrdma: a line of ours",
        "doctor": "/mnt/nfs answers",
    }.items():
        assert re.search(pattern, sections[title], re.S), sections[title]
    assert "somebody" not in sections["log"]
