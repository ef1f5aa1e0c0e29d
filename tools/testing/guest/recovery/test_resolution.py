# SPDX-License-Identifier: GPL-2.0
"""An adapter that goes while the client asks for the server's address, or for the route to it."""

import pytest

from harness.trace import probe, tracing
from outages.rails import RAILS

pytestmark = [pytest.mark.debug, pytest.mark.parametrize("provider", ["rxe", "siw"])]


def remove_during(rig, step, functions):
    """Lets the resolution go on once the removal waits. Gives the calls of those functions."""
    client = rig.pair.client
    rig.client.hold_resolution(step)
    rig.client.break_connections()
    rig.client.wait_for("held_resolutions")
    client.run("ip neighbour flush all")
    with tracing(client, {probe(client, name): "" for name in functions}, stacks=False) as calls:
        removal = client.start(f"rdma link delete {client.device}")

        def removal_waits():
            stack = client.run("cat /proc/$(pidof rdma)/stack").stdout
            return "cma_remove_one" in stack or "wait_for_zero" in stack

        client.wait_until(removal_waits, "the removal to wait for the id")
        rig.client.heal()
        removal.wait()
    return [call.name for call in calls]


def test_a_removal_cancels_an_address_request_that_it_overtakes(rig, provider):
    """A rail's source gives the id a device first. A request that outlives the id uses it freed."""
    client, server = rig.start(provider).pair.client, rig.pair.server
    client.write(RAILS, f"{server.address} from {client.address}\n")
    work = rig.run(rig.pair.mount())
    # With no answer to ARP, the request stays queued.
    with rig.client.deaf("ether type arp"):
        calls = remove_during(rig, "address", ["addr_resolve", "rdma_addr_cancel"])
    assert calls[-1] == "rdma_addr_cancel"
    rig.client.add_device()
    work.progress()
    work.finish()


def test_rdma_cm_hears_of_a_removal_only_after_a_route_query(rig, provider):
    """It would cancel the query through the id's device, which destroying the id sets to NULL."""
    work = rig.run(rig.start(provider).pair.mount())
    calls = remove_during(rig, "route", ["rdma_destroy_id", "cma_remove_one"])
    assert "rdma_destroy_id" in calls[: calls.index("cma_remove_one")]
    rig.client.add_device()
    work.progress()
    work.finish()
