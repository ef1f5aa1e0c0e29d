# SPDX-License-Identifier: GPL-2.0
"""The main job. `make check` runs it on one guest, which mounts itself."""

import pytest

from harness.exact import round_trip


@pytest.mark.quick
def test_exact_bytes_cross_a_mount(pair):
    mount = pair.configure().mount()
    round_trip(pair, mount, "buffered symlinks")
    xprt = mount.xprt()
    assert xprt.connects == 1 and xprt.read_chunks > 0 and xprt.write_chunks > 0
