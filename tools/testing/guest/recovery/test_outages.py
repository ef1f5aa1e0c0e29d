# SPDX-License-Identifier: GPL-2.0
"""Each outage of the recovery benchmark ends with no error, no wrong byte and no hang."""

import pytest

from outages.scenarios import SCENARIOS, Outage, drop_frames, prepare


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_io_on_rxe_survives(rig, scenario):
    work = prepare(rig, scenario, "rxe", "rust", "3")
    connects = rig.connects()
    # RoCE gives up after about four seconds of silence.
    scenario.inflict(Outage(rig, work, hold=6 if scenario.inflict is drop_frames else 0.5))
    work.progress()
    work.finish()
    assert rig.connects() > connects


def test_io_on_siw_survives_each_outage_in_turn(rig):
    (bound,) = (scenario for scenario in SCENARIOS if scenario.bound_listener)
    work = prepare(rig, bound, "siw", "rust", "4.2")
    # Last, because the restarted nfsd listens on every address.
    for scenario in sorted(SCENARIOS, key=lambda scenario: scenario.name == "nfsd-restart"):
        print(scenario.title)
        connects = rig.connects()
        scenario.inflict(Outage(rig, work, hold=0.5))
        work.progress()
        # TCP rides out dropped frames.
        assert rig.connects() > connects or scenario.inflict is drop_frames
    work.finish()
