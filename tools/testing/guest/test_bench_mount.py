# SPDX-License-Identifier: GPL-2.0
"""`make bench MOUNT=`, with a guest as the real machine."""

import json

import pytest

from bench.jobs import JOBS, populate


@pytest.mark.slow
def test_bench_on_a_mount(pair):
    # A guest is slow to compile, so have the programs ready.
    JOBS["read-4k"].command([populate("")])
    mount = pair.configure().mount("4.2")
    bench = "make -C /src bench ARGS='--jobs write-4k --seconds 0.5 --json /run/bench.json'"
    output = pair.client.run(f"{bench} MOUNT={mount}", 300).stdout
    report = json.loads(pair.client.read("/run/bench.json"))
    assert report["module"].endswith("-rust") and "proto=rdma" in report["options"]
    (row,) = report["real_mount"]
    assert f"{row['p99_us']:,.0f}" in output and row["mib_per_second"] > 0
    assert pair.client.connection("client")["bytes_sent"] > (8 << 20) + 250 * 4096
    assert pair.server.run("ls /export").stdout == ""

    refused = pair.client.run(f"{bench} MOUNT=/run", 300, check=False)
    assert refused.status and "/run is not on an NFS mount" in refused.stderr
