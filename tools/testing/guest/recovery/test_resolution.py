# SPDX-License-Identifier: GPL-2.0
"""An adapter that goes while the client asks for the server's address."""

import pytest

from harness.trace import probe, tracing
from outages.rails import RAILS

pytestmark = pytest.mark.debug


@pytest.mark.parametrize("provider", ["rxe", "siw"])
def test_a_removal_cancels_a_request_that_it_overtakes(rig, provider):
    """A rail's source gives the id a device first. A request that outlives the id uses it freed."""
    client, server = rig.start(provider).pair.client, rig.pair.server
    client.write(RAILS, f"{server.address} from {client.address}\n")
    work = rig.run(rig.pair.mount())
    events = {probe(client, name): "" for name in ("rdma_addr_cancel", "addr_resolve")}

    # With no answer to ARP, the request stays queued.
    with rig.client.deaf("ether type arp"), tracing(client, events, stacks=False) as calls:
        rig.client.hold_resolution()
        rig.client.break_connections()
        rig.client.wait_for("held_resolutions")
        client.run("ip neighbour flush all")
        removal = client.start(f"rdma link delete {client.device}")
        client.wait_until(
            lambda: "cma_remove_one" in client.run("cat /proc/$(pidof rdma)/stack").stdout,
            "the removal to reach the id",
        )
        rig.client.heal()
        removal.wait()
    assert calls[-1].name == "rdma_addr_cancel"

    rig.client.add_device()
    work.progress()
    work.finish()
