# SPDX-License-Identifier: GPL-2.0
"""DMA mappings, which soft adapters do without, through the kernel's own DMA API.

The `rig` fixture fails a test that leaves a mapping, or that has a device reach an address which
the IOMMU does not map. On the debug kernel, so does any complaint of the API's checker.
"""

import pytest

from harness.exact import round_trip
from harness.fault import Traits
from harness.trace import probe, tracing
from outages.scenarios import FOR_EVER

debug, slow = pytest.mark.debug, pytest.mark.slow
MAPPINGS = {"iommu": "live_iommu_pages", "swiotlb": "live_bounce_slots"}


@debug
@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.parametrize("dma", MAPPINGS)
@pytest.mark.sampled(3)
def test_exact_bytes_cross_real_mappings(rig, provider, dma):
    mount = rig.start(provider, dma=dma, traits=Traits(hard_interrupts=True)).pair.mount("4.2")
    round_trip(rig.pair, mount, "buffered direct sweep")
    for host in rig.hosts.values():
        assert set(host.live()) & set(MAPPINGS.values()) == {MAPPINGS[dma]}
        assert host.count("hard_interrupts") > 100
    assert mount.xprt().connects == 1


@debug
@pytest.mark.parametrize("dma", ["iommu", pytest.param("swiotlb", marks=slow)])
def test_mappings_are_undone_when_a_connection_breaks(rig, dma):
    mount = rig.start(dma=dma).pair.mount("3")
    works = [rig.run(mount, "small", 16), rig.run(mount, "large", 1)]
    for host in rig.hosts.values():
        assert MAPPINGS[dma] in host.live()
        host.break_connections()
        for work in works:
            work.progress()
    for work in works:
        work.finish()
    assert rig.connects() >= 3


@debug
def test_region_that_allows_gaps_covers_a_bounced_transfer_whole(rig):
    mount = rig.start(dma="swiotlb", traits=Traits(gaps=True)).pair.mount("3")
    round_trip(rig.pair, mount, "direct")
    assert rig.client.count("gaps") > 0
    xprt = mount.xprt()
    assert xprt.read_chunks <= mount.operation("WRITE").calls
    assert xprt.write_chunks <= mount.operation("READ").calls
    assert xprt.connects == 1


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_parts_of_pages_that_are_bounced_unannounced_leave_no_gap_in_a_region(rig, provider):
    for host in rig.start(provider).hosts.values():
        host.bounce_parts_of_pages()
    mount = rig.pair.mount("4.2")
    round_trip(rig.pair, mount, "buffered direct")
    work = rig.run(mount)
    work.advance(60)
    work.finish()
    assert rig.client.count("bounced_entries") > 20
    maps_lists = provider == "siw" or not rig.pair.kernel.rw_suffix
    assert (rig.server.count("bounced_entries") > 0) == maps_lists
    assert rig.connects() == 1


@debug
@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_queue_pair_that_refuses_to_stop_keeps_its_mappings_until_it_is_gone(rig, provider):
    server = rig.start(provider, dma="iommu").pair.server
    steps = ["rdma_destroy_qp", f"rdma_rw_ctx_destroy{server.kernel.rw_suffix}"]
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
