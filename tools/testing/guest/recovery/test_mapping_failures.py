# SPDX-License-Identifier: GPL-2.0
"""DMA mappings that fail, as when bounce buffers or an IOMMU's addresses are used up."""

import itertools

import pytest

from outages.scenarios import FOR_EVER


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_failed_mappings_are_waited_out(rig, provider):
    for host in rig.start(provider).hosts.values():
        host.track_mappings()
    mount = rig.pair.mount("3")
    works = [rig.run(mount, "mixed", 3), rig.run(mount, "large", 1)]
    # Only iWARP makes the server register, and so map a list, for a Read.
    uses = [(rig.client, "map_list"), (rig.server, "map_page")]
    uses += [(rig.server, "map_list")] * (provider == "siw")
    for (host, verb), skip in itertools.product(uses, (0, 1, 5)):
        failed = host.count(f"failed_{verb}")
        host.fail(verb, skip=skip, times=3)
        host.wait_for(f"failed_{verb}", failed + 3)
        for work in works:
            work.progress()
    for work in works:
        work.finish()
    assert rig.connects() == 1


@pytest.mark.sampled(2)
@pytest.mark.parametrize("end", ["client", "server"])
def test_connection_is_made_again_when_its_buffers_cannot_be_mapped(rig, end):
    host = rig.start().hosts[end]
    host.track_mappings()
    work = rig.run(rig.pair.mount("3"), "small", 4)
    for skip in (0, 7):
        failed = host.count("failed_map_page")
        host.fail("map_page", skip=skip, times=2)
        host.break_connections()
        host.wait_for("failed_map_page", failed + 2)
        work.progress()
    work.finish()


@pytest.mark.parametrize("end", ["client", "server"])
def test_unsignalled_sends_give_their_buffers_back_when_no_more_can_be_had(rig, end):
    host = rig.start().hosts[end]
    host.track_mappings()
    mount = rig.pair.mount("3")
    host.fail("map_page", times=FOR_EVER)
    rig.pair.client.run(f"for i in $(seq 40); do stat -f {mount}; done", timeout=50)
    assert host.count("failed_map_page") > 0
    assert rig.connects() == 1


def test_reply_to_a_callback_waits_for_a_buffer(rig):
    client, server = rig.start().pair.client, rig.pair.server
    rig.client.track_mappings()
    server.write("/export/file", "old\n")
    mount = rig.pair.mount("4.1")
    server.nfsd.wait_for_backchannel()
    holder = client.start(f"exec 3<{mount}/file; echo open; read -r _; cat {mount}/file")
    holder.expect("open")
    assert "type: deleg" in server.nfsd.client_state("states")

    # Each Send so far is unsignalled and holds its buffer, so the next must map a new one.
    rig.client.fail("map_page")
    server.run("echo new >>/export/file", timeout=40)
    assert rig.client.count("failed_map_page") == 1
    holder.send("\n")
    assert holder.wait().stdout == "open\nold\nnew\n"
    assert rig.connects() == 1


def test_server_probes_during_a_lasting_shortage_and_then_starts_afresh(rig):
    server = rig.start("siw").pair.server
    server.sysctl("svc_rdma/probe_interval_ms", 200)
    server.sysctl("svc_rdma/stall_timeout_ms", 4000)
    rig.server.track_mappings()
    work = rig.run(rig.pair.mount("3"), "large", 1)
    rig.server.fail("map_list", times=FOR_EVER)
    rig.server.wait_for("failed_map_list")
    rig.server.wait_for("empty_writes", rig.server.count("empty_writes") + 2)
    server.wait_until(lambda: rig.server.lines("mapping a chunk failed with ENOMEM"), "the end")
    rig.heal()
    work.progress()
    work.finish()
    assert rig.connects() > 1
