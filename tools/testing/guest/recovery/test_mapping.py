# SPDX-License-Identifier: GPL-2.0
"""DMA mappings, which soft adapters do without, under an imitation of an IOMMU.

The `rig` fixture fails a test that leaves a mapping, or undoes one with other arguments.
"""

import pytest

from harness.exact import round_trip
from harness.trace import probe, tracing
from outages.scenarios import FOR_EVER


@pytest.mark.parametrize("provider", ["rxe", "siw"])
def test_merged_entries_are_registered_and_unmapped_by_the_right_counts(rig, provider):
    rig.start(provider, iommu=True)
    mount = rig.pair.mount("4.2")
    round_trip(rig.pair, mount, "buffered direct sweep")
    assert rig.client.count("merged_entries") > 0
    assert rig.server.count("mappings") > 100
    assert mount.xprt().connects == 1


def test_mappings_are_undone_when_a_connection_breaks(rig):
    rig.start(iommu=True)
    mount = rig.pair.mount("3")
    works = [rig.run(mount, "small", 16), rig.run(mount, "large", 1)]
    for host in rig.hosts.values():
        assert host.count("live_mappings") > 0
        host.break_connections()
        for work in works:
            work.progress()
    for work in works:
        work.finish()
    assert rig.connects() >= 3


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.parametrize("quietly", [False, True], ids=["announced", "unannounced"])
def test_bounced_parts_of_pages_leave_no_gap_in_a_region(rig, provider, quietly):
    rig.start(provider)
    for host in rig.hosts.values():
        host.add_bounce_buffers(quietly=quietly)
    mount = rig.pair.mount("4.2")
    round_trip(rig.pair, mount, "buffered direct")
    work = rig.run(mount)
    work.advance(60)
    work.finish()
    assert rig.client.count("bounced_entries") > 20
    assert (rig.server.count("bounced_entries") > 0) == (provider == "siw")
    assert rig.connects() == 1


@pytest.mark.parametrize("provider", ["rxe", pytest.param("siw", marks=pytest.mark.debug)])
def test_queue_pair_that_refuses_to_stop_keeps_its_mappings_until_it_is_gone(rig, provider):
    server = rig.start(provider).pair.server
    # The debug kernel has neither DMA operations nor kprobe events. KASAN watches the steps there.
    steps = [] if rig.pair.kernel.debug else ["rdma_destroy_qp", "rdma_rw_ctx_destroy_bvec"]
    if steps:
        rig.server.add_iommu()
    writer = rig.pair.mount("3").prepare_write(256 << 10)
    probes = {probe(server, function): "" for function in steps}
    with tracing(server, probes, stacks=False) as events, rig.client.deaf():
        rig.server.fail("stop_qp", times=FOR_EVER)
        writer.send("\n")
        rig.server.wait_for("reads")
        rig.server.event("device_fatal")
        server.wait_until(lambda: not rig.server.count("live_pds"), "the connection to end")
        rig.server.heal()
    assert rig.server.count("failed_stop_qp") > 0
    assert [event.name for event in events][:2] == steps
    writer.wait()
    assert server.read_bytes("/export/file") == bytes(256 << 10)
