# SPDX-License-Identifier: GPL-2.0
"""A short soak. `make soak` runs a long one."""

import pytest

from outages.chaos import Chaos


@pytest.mark.debug_only
def test_io_survives_every_kind_of_fault(rig):
    chaos = Chaos(rig.start(), seed=1)
    assert chaos.run(len(chaos.kinds)) > 0
    assert set(chaos.fired) == {kind.name for kind in chaos.kinds}
