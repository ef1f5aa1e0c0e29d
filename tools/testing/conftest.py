# SPDX-License-Identifier: GPL-2.0
"""Chooses the tests of a run, and gives them their guests. See harness/__init__.py."""

from collections import Counter

import pytest

from harness import FLAVOURS, Kernel, Pair
from outages.rig import Rig

PAIR, NEXT = pytest.StashKey[Pair](), pytest.StashKey[pytest.Item]()


def pytest_addoption(parser):
    parser.addoption("--kernel", choices=FLAVOURS, default="stock")
    parser.addoption("--tier", choices=["check", "test", "all"], default="test")
    parser.addoption(
        "--c-only",
        action="store_true",
        help="load the kernel's C module in place of ours, to check a test itself",
    )


def pytest_collection_modifyitems(config, items):
    kernel = config.getoption("--kernel")
    cases = Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if cases[item.function] % sampled.args[0]:
                item.add_marker(pytest.mark.slow)
            cases[item.function] += 1

    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        tiers = {"check": "quick" in marks, "test": "slow" not in marks, "all": True}
        if only_on := item.get_closest_marker("only_on"):
            suits = kernel in only_on.args
        elif kernel.endswith("debug"):
            suits = "debug_only" in marks or ("debug" in marks and "stock_only" not in marks)
        else:
            suits = "debug_only" not in marks
        return tiers[config.getoption("--tier")] and suits

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and PAIR in item.config.stash:
        for guest in item.config.stash[PAIR].guests:
            report.sections.append((f"{guest.name}'s console", guest.console.text()[-20000:]))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item, nextitem):
    item.stash[NEXT] = nextitem


def shared_set_up(item):
    if mark := item and item.get_closest_marker("shares"):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return mark.args or item.cls, parameters.get("provider")
    return None


@pytest.fixture(scope="session")
def _guests(request):
    option = request.config.getoption
    kernel, single = Kernel(option("--kernel")), option("--tier") == "check"
    with Pair(kernel, single=single, c_only=option("--c-only")) as pair:
        request.config.stash[PAIR] = pair
        yield pair
        if kernel.debug and all(guest.alive for guest in pair.guests):
            pair.check_leaks()


@pytest.fixture
def pair(request, _guests):
    """Two booted guests with no adapter, no rpcrdma module and no nfsd."""
    pair, shared = _guests, shared_set_up(request.node)
    pair.boot()
    yield pair
    if not all(guest.alive for guest in pair.guests):
        crashed = [guest.name for guest in pair.guests if guest.crashed]
        try:
            pair.check_consoles()
        finally:
            pair.power_off()
        assert not crashed
    elif shared and shared == shared_set_up(request.node.stash.get(NEXT, None)):
        pair.check_consoles()
    else:
        pair.reset()


@pytest.fixture
def rig(pair):
    """The pair under the fault module, whose checker can fail the test too."""
    return Rig(pair)
