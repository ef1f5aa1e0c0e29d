# SPDX-License-Identifier: GPL-2.0
"""A probe suits every driver, and one that is refused costs one connection."""

import time

import pytest

from harness.fault import Traits
from harness.trace import tracing
from outages.rails import RAILS

INTERVAL_MS = 100
REFUSALS = [
    pytest.param("rxe", "refuse_probes", id="device"),
    pytest.param("rxe", "spoil_probes", id="roce-peer"),
    pytest.param("siw", "spoil_probes", id="iwarp-peer"),
]


def probes(host):
    return host.count("empty_writes") + host.count("refused_requests")


def write_to_a_slow_server(rig, mount):
    """The WRITE waits for the first probe, and then for long enough to be probed many times."""
    writer = mount.prepare_write(4096)
    with rig.pair.server.nfsd.frozen():
        writer.send("\n")
        rig.pair.client.wait_until(lambda: probes(rig.client), "a probe")
        time.sleep(8 * INTERVAL_MS / 1000)
    writer.wait()


def slow_mount(rig, provider):
    rig.start(provider).pair.client.sysctl("rdma_probe_interval_ms", 0)
    rig.pair.server.nfsd.use_disk()
    mount = rig.pair.mount("3")
    rig.pair.client.run(f"touch {mount}/file")
    rig.pair.client.sysctl("rdma_probe_interval_ms", INTERVAL_MS)
    return mount


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_probe_has_a_list_and_a_key(rig, provider):
    write_to_a_slow_server(rig, slow_mount(rig, provider))
    rig.check()
    assert probes(rig.client) > 1 and rig.connects() == 1


@pytest.mark.debug
@pytest.mark.parametrize(("provider", "refusal"), REFUSALS)
@pytest.mark.sampled(2)
def test_client_sends_no_probe_after_a_refusal(rig, provider, refusal):
    rig.client.set_traits(Traits(**{refusal: True}))
    mount = slow_mount(rig, provider)
    write_to_a_slow_server(rig, mount)
    rig.run(mount).finish()
    # A call that the server ignores, as it does this WRITE's copy, costs connections of its own.
    assert len(rig.client.lines("lost connection to .*: (?!the server has not answered)")) == 1
    assert probes(rig.client) == len(rig.client.lines("refuses? probes")) == 1


@pytest.mark.debug
@pytest.mark.parametrize(("provider", "refusal"), REFUSALS)
@pytest.mark.sampled(3)
def test_server_sends_no_probe_after_a_refusal(rig, provider, refusal):
    rig.server.set_traits(Traits(**{refusal: True}))
    server = rig.start(provider).pair.server
    mount = rig.pair.mount("3")
    server.sysctl("svc_rdma/probe_interval_ms", 500)
    server.wait_until(lambda: probes(rig.server) and not server.connections("server"), "a refusal")
    rig.run(mount, "small").finish()
    time.sleep(1.5)
    assert rig.connects() == 2
    assert probes(rig.server) == len(rig.server.lines("refuses? probes")) == 1
    # Nothing else could free the pages that a small READ's Send holds.
    server.write("/export/file", "x" * 4096)
    before = rig.server.counters()
    rig.pair.client.run(f"cat {mount}/file")
    sends = rig.server.count("sends") - before["sends"]
    rig.server.wait_for("send_completions", before["send_completions"] + sends)


def test_iwarp_server_that_goes_away_after_a_probe_is_probed_again(rig):
    server = rig.pair.server
    mount = slow_mount(rig, "siw")
    with server.nfsd.stalled():
        call = mount.statfs(1)
        rig.client.wait_for("empty_writes")
        rig.server.remove_device()
        rig.pair.client.wait_for_log("cannot connect")
        before = probes(rig.client)
        rig.server.add_device()
        rig.client.wait_for("empty_writes", before + 1)
    assert call.wait().stdout == "ok\n"
    assert not rig.client.lines("refuses? probes")


@pytest.mark.debug
@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.sampled(2)
def test_suspected_server_that_never_speaks_gets_one_more_trial(rig, refuses):
    """Only a probe wakes a siw server that has overlooked a connection's first call."""
    rig.client.set_traits(Traits(spoil_probes=True))
    mount = slow_mount(rig, "siw")
    write_to_a_slow_server(rig, mount)
    assert probes(rig.client) == len(rig.client.lines("refuses? probes")) == 1
    rig.client.set_traits(Traits(spoil_probes=refuses))
    with rig.pair.server.nfsd.stalled():
        before = rig.connects()
        rig.client.break_connections()
        call = mount.statfs(1)
        rig.pair.client.wait_until(lambda: probes(rig.client) > 1, "a second probe", 20)
        # Long enough for a third connection to be tried as the second was.
        time.sleep(7)
        assert rig.connects() - before == 1 + refuses
        assert (probes(rig.client) == 2) == refuses
    assert call.wait().stdout == "ok\n"


@pytest.mark.slow
def test_probe_that_is_refused_in_a_greeting_is_not_sent_again_and_again(rig):
    client, server = rig.pair.client, rig.pair.server
    rig.client.set_traits(Traits(spoil_probes=True))
    mount = slow_mount(rig, "siw")
    client.write(RAILS, f"{server.address}\n")
    with server.nfsd.stalled():
        with tracing(client, {"rpcrdma/xprtrdma_connect": ""}, stacks=False) as attempts:
            rig.client.break_connections()
            call = mount.statfs(1)
            time.sleep(15)
        # The first trial, and the one that a server gets which never speaks.
        assert sum("failed" in attempt.text for attempt in attempts) == 2
    assert call.wait().stdout == "ok\n"
