# SPDX-License-Identifier: GPL-2.0
"""The tests here are many and short, so they share one configured pair."""

import pytest

from harness.worker import pattern
from peer.lab import Stage


def pytest_itemcollected(item):
    if "stage" in item.fixturenames:
        item.add_marker(pytest.mark.shares("conformance"))


@pytest.fixture(scope="package", params=["rxe", pytest.param("siw", marks=pytest.mark.stock_only)])
def provider(request):
    return request.param


@pytest.fixture
def stage(pair, provider):
    stage = pair.once(lambda: Stage(pair.configure(provider=provider)))
    yield stage
    try:
        stage.end_test()
    except BaseException:
        pair.power_off()
        raise


@pytest.fixture
def peer(stage):
    """The peer as a client of the kernel, with thresholds of 4096 and its first grant."""
    requester = stage.connect()
    requester.ping()
    return requester


@pytest.fixture
def server(stage):
    """The peer as the server of `stage.mount`, with thresholds of 4096."""
    assert stage.mount
    return stage.responder


@pytest.fixture
def worker(stage, server):
    return stage.worker()


@pytest.fixture
def path(stage, worker):
    """A file of eight READs on the mount. The client is connected, and has its grant."""
    path = f"{stage.mount}/{stage.named_file(pattern(65536))}"
    assert worker.do("read", path, 0, 4) == 4
    return path
