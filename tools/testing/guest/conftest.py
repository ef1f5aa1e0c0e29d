# SPDX-License-Identifier: GPL-2.0
"""Gives the guest tests their guests. See harness/__init__.py."""

import pytest

from harness import Kernel, Pair

PAIR = pytest.StashKey[Pair]()


def pytest_addoption(parser):
    parser.addoption("--kernel", choices=["stock", "debug"], default="stock")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--c-only",
        action="store_true",
        help="load the kernel's C module in place of ours, to check a test itself",
    )


def pytest_collection_modifyitems(config, items):
    debug = config.getoption("--kernel") == "debug"

    def wanted(item):
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            return False
        if item.get_closest_marker("debug_only"):
            return debug
        if item.get_closest_marker("stock_only"):
            return not debug
        return not debug or item.get_closest_marker("debug")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and PAIR in item.config.stash:
        for guest in item.config.stash[PAIR].guests:
            report.sections.append((f"{guest.name}'s console", guest.console.text()[-20000:]))
    return report


@pytest.fixture(scope="session")
def kernel(request):
    return Kernel(request.config.getoption("--kernel"))


@pytest.fixture(scope="session")
def session_pair(request, kernel):
    pair = request.config.stash[PAIR] = Pair(kernel, c_only=request.config.getoption("--c-only"))
    try:
        yield pair
        if kernel.debug and all(guest.alive for guest in pair.guests):
            pair.check_leaks()
    finally:
        pair.power_off()


def lend(pair):
    for guest in pair.guests:
        guest.console.forget()
    pair.boot()
    yield pair
    if all(guest.alive for guest in pair.guests):
        pair.reset()
    else:
        crashed = [guest.name for guest in pair.guests if guest.crashed]
        try:
            pair.check_consoles()
        finally:
            pair.power_off()
        assert not crashed


@pytest.fixture
def pair(session_pair):
    """Two booted guests with no adapter, no rpcrdma module and no nfsd."""
    yield from lend(session_pair)


@pytest.fixture(scope="class")
def class_pair(session_pair):
    """The same, but reset only after a whole class of tests, which share one set-up."""
    yield from lend(session_pair)
