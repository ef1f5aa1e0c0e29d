# SPDX-License-Identifier: GPL-2.0
"""The kselftests, run as on a real machine."""

import re
import subprocess

import pytest

from harness import CHECKOUT

SKIP = 4


@pytest.mark.slow
def test_selftests(pair):
    folder = pair.kernel.scratch / "selftests"
    subprocess.run(["cp", "-r", CHECKOUT / "tools/testing/selftests", folder], check=True)
    subprocess.run(["make", "-s", "-C", folder, "clean", "all"], check=True)
    client = pair.configure().client

    assert client.run(f"{folder}/mount.sh", check=False).status == SKIP
    settings = f"NFS_EXPORT={pair.server.address}:/ NFS_VERSIONS=4.2"
    output = client.run(f"{folder}/module.sh; {settings} {folder}/mount.sh", 240).stdout
    assert output.count("KTAP version 1\n") == 2
    planned = sum(map(int, re.findall(r"^1\.\.(\d+)$", output, re.M)))
    assert len(re.findall(r"^ok \d+ \S+$", output, re.M)) == planned == 5
    assert pair.server.sysctl("svc_rdma/rdma_stat_write") > 0
    assert pair.server.run("ls /export").stdout == ""
