# SPDX-License-Identifier: GPL-2.0
"""The tests of the two cargo crates."""

import subprocess

import pytest

from harness import CHECKOUT


@pytest.mark.quick
@pytest.mark.parametrize("crate", ["testing/proto", "rpcrdmactl"])
def test_crate(crate):
    command = ["cargo", "test", "--frozen"]
    subprocess.run(command, cwd=CHECKOUT / "tools" / crate, check=True)
