# SPDX-License-Identifier: GPL-2.0
"""Suites written by others: a slice of each, or all of them with RPCRDMA_SUITES=whole."""

import os
import re

import pytest

pytestmark = pytest.mark.slow

WHOLE = os.environ.get("RPCRDMA_SUITES") == "whole"
DEADLINE = 4 * 3600 if WHOLE else 600
PROGRAMS = "/cache/crates/bin"

PJDFSTEST_SETTINGS = """
[features]
[settings]
naptime = 0.05
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""


@pytest.mark.parametrize("version", ["3", "4.1"])
def test_nfstest_rdma(pair, version):
    client, server = pair.configure().client, pair.server
    chosen = {"3": "read03", "4.1": "write03"}[version]
    options = (
        f"--server {server.address} --export {'/export' if version == '3' else '/'} "
        f"--nfsversion {version} --mtopts hard{',nolock' * (version == '3')} --interface eth0 "
        "--tcpdump 'exec /usr/bin/tcpdump' --tbsize 32k --notty --rmtraces "
        + ("" if WHOLE else f"--runtest {chosen}")
    )
    launcher = "/src/tools/testing/guest/run_nfstest.py"
    job = client.run(f"python3 {launcher} {client.address} {options}", DEADLINE, check=False)
    summary = re.search(r"(\d+) tests \((\d+) passed, (\d+) failed.*", job.stdout)
    assert summary, str(job)
    print(summary[0])
    assert re.findall(r".*FAIL:.*", job.stdout) == []
    assert (job.status, int(summary[3])) == (0, 0)
    assert int(summary[2]) > 10


def test_fsx(pair):
    mount = pair.configure().mount("4.2")
    operations = 100_000 if WHOLE else 500
    job = pair.client.run(f"{PROGRAMS}/fsx -N {operations} -S 1 -P /tmp {mount}/file", DEADLINE)
    assert "A-OK" in job.stdout
    assert pair.client.read_bytes(f"{mount}/file") == pair.server.read_bytes("/export/file")
    assert mount.xprt().connects == 1
    assert min(mount.xprt().read_chunks, mount.xprt().write_chunks) > 0


@pytest.mark.parametrize("version", ["3", "4.2"] if WHOLE else ["4.2"])
def test_pjdfstest_gives_the_same_results_as_over_tcp(pair, version):
    pair.configure().client.write("/run/pjdfstest.toml", PJDFSTEST_SETTINGS)

    def results(options):
        mount = pair.mount(version, options)
        patterns = "" if WHOLE else "tests::symlink:: tests::truncate:: tests::mkdir::"
        command = f"{PROGRAMS}/pjdfstest -c /run/pjdfstest.toml -p {mount} {patterns}"
        job = pair.client.run(command, DEADLINE, check=False)
        assert "Summary" in job.stdout, str(job)
        print(options or "proto=rdma", job.stdout.splitlines()[-1])
        assert bool(mount.xprts()) == (not options)
        mount.unmount()
        return dict(re.findall(r"^(\S+::\S+) +(ok|skipped|FAILED)$", job.stdout, re.MULTILINE))

    over_rdma = results("")
    assert over_rdma == results("proto=tcp")
    assert list(over_rdma.values()).count("ok") > len(over_rdma) / 2
