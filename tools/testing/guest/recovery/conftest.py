# SPDX-License-Identifier: GPL-2.0
"""Runs each recovery test under the fault module's strict checker."""

import pytest

from outages.rig import Rig


@pytest.fixture
def closing(session_pair):
    """Rigs to close once the pair has been reset."""
    rigs = []
    yield rigs
    for rig in rigs:
        if all(guest.alive for guest in session_pair.guests):
            rig.close()


@pytest.fixture
def rig(closing, pair):
    """Fails its test if a verb was misused, or a region, QP, CQ or PD outlives the module."""
    rig = Rig(pair)
    closing.append(rig)
    yield rig
    if all(guest.alive for guest in pair.guests):
        rig.heal()
