# SPDX-License-Identifier: GPL-2.0
"""Mutated messages to each side, while an ordinary mount is in use.

RPCRDMA_MUTATIONS is the number for each side, and RPCRDMA_SEED picks them.
"""

import os
import time

import pytest

from harness.fault import Faults
from harness.memory import allocated
from harness.worker import pattern
from peer.fuzz import CallFuzzer, ReplyFuzzer

from .scripts import status

pytestmark = pytest.mark.debug

COUNT = int(os.environ.get("RPCRDMA_MUTATIONS", "1000"))
SEED = int(os.environ.get("RPCRDMA_SEED", "1"))
WARM_UP = 120

# KiB. The allocators and the debug kernel's stack records account for this much by themselves.
SLACK = {"kmalloc": 1024, "pages": 8192}


def assert_memory_returns(guest, before):
    growth = {}

    def returned():
        growth.update({kind: now - before[kind] for kind, now in allocated(guest).items()})
        return all(growth[kind] <= slack for kind, slack in SLACK.items())

    try:
        guest.wait_until(returned, "memory to return", timeout=20, interval=2)
    finally:
        print(f"growth in KiB: {growth}")


class Bystander:
    """Verified I/O on a mount of nfsd, which must never have to reconnect."""

    def __init__(self, stage):
        self.mount = stage.pair.mount("3")
        stage.cleanup.callback(self.mount.unmount)
        self.path = f"{self.mount}/{stage.named_file()}"
        self.worker = stage.worker()
        self.rounds = 0

    def alongside(self, disturb):
        self.worker.begin("write", self.path, 0, 20_001 + self.rounds % 4)
        self.worker.begin("read", self.path, 0, 20_001)
        disturb()
        assert (self.worker.result(), self.worker.result()) == (20_001 + self.rounds % 4, 20_001)
        self.rounds += 1

    def assert_undisturbed(self):
        assert self.rounds and self.mount.xprt().connects == 1


@pytest.fixture
def bystander(pair, stage):
    """Thousands of connections end under traffic here. See `fault_destroy_qp` for rxe's race."""
    for guest in pair.guests:
        pair.after_reset.callback(Faults(guest).load().unload)
    yield Bystander(stage)
    stage.end_test()
    pair.reset()


@pytest.mark.sampled(2)
def test_server_survives_mutated_calls(bystander, stage):
    file = stage.file(pattern(10_000))

    def run(count, seed):
        fuzzer = CallFuzzer(stage.connect, file, seed)
        while fuzzer.delivered < count:
            bystander.alongside(lambda: [fuzzer.send_batch() for _ in range(10)])
        fuzzer.close()
        return fuzzer

    run(WARM_UP, ~SEED)
    before, began = allocated(stage.server), time.monotonic()
    fuzzer = run(COUNT, SEED)
    print(f"{fuzzer.delivered} calls in {time.monotonic() - began:.0f} s: {dict(fuzzer.outcomes)}")
    assert min(fuzzer.outcomes[kind] for kind in ("RPC reply", "error 2")) > COUNT / 20
    bystander.assert_undisturbed()
    assert_memory_returns(stage.server, before)


@pytest.mark.sampled(2)
def test_client_survives_mutated_replies(bystander, stage, server):
    folder = stage.new_name()
    stage.server.run(
        f"mkdir -p /export/{folder}/entries; cd /export/{folder}; head -c 10000 /dev/zero >file\n"
        "for name in $(seq 1000 1020); do : >entries/$name; done"
    )
    path = f"{stage.mount}/{stage.named_file(pattern(8192))}"
    reader = stage.worker()

    def run(count, seed):
        server.change(private_data=b"")
        fuzzer = server.script = ReplyFuzzer(seed)
        churners = [stage.worker(), stage.worker()]
        for churner in churners:
            churner.begin("churn", f"{stage.mount}/{folder}")

        def progress():
            goal = min(count, fuzzer.delivered + 120)
            stage.client.wait_until(lambda: server.check() or fuzzer.delivered >= goal, "calls")

        while fuzzer.delivered < count:
            bystander.alongside(progress)
        server.restore()
        for churner in churners:
            churner.kill()
        assert reader.do("read", path, 0, 8192) == 8192
        return fuzzer

    run(WARM_UP, ~SEED)
    before, began = allocated(stage.client), time.monotonic()
    connections, bad = len(server.connections), stage.ours and status(stage)["bad_messages"]
    fuzzer = run(COUNT, SEED)
    lost = len(server.connections) - connections - 2
    print(
        f"{fuzzer.delivered} replies in {time.monotonic() - began:.0f} s; {lost} connections lost"
    )
    assert not stage.ours or status(stage)["bad_messages"] - bad > COUNT / 4
    bystander.assert_undisturbed()
    assert_memory_returns(stage.client, before)
