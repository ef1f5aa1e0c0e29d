# SPDX-License-Identifier: GPL-2.0
"""A connection keeps to its adapter's NUMA node."""

import pytest

from harness.trace import probe, tracing

HALF = 640
#: Node 1 has the upper half of the memory, and one of the two processors.
TWO_NODES = ["-smp", "sockets=2"] + [
    word
    for node in (0, 1)
    for word in (
        *("-object", f"memory-backend-ram,id=memory{node},size={HALF}M"),
        *("-numa", f"node,nodeid={node},cpus={node},memdev=memory{node}"),
    )
]


@pytest.fixture
def two_nodes(pair):
    """Comes before `rig`, which needs the guests that it boots."""
    pair.power_off()
    for guest in pair.guests:
        guest.qemu_args += TWO_NODES
    try:
        pair.boot()
    finally:
        for guest in pair.guests:
            del guest.qemu_args[-len(TWO_NODES) :]
    yield
    pair.reset()
    pair.power_off()


@pytest.mark.slow
@pytest.mark.parametrize("node", [0, 1])
def test_buffers_pages_and_vectors_are_on_the_adapters_node(two_nodes, rig, node):
    pair = rig.start().pair
    for host in rig.hosts.values():
        host.set_node(node)
    pair.server.run("mkdir /export/folder; cd /export/folder; seq -f '%0200g' 300 | xargs touch")

    def watch(guest):
        made = probe(guest, "__ib_create_cq", "vector=+4($arg5):u32")
        events = {made: "", "kmem/kmem_cache_alloc": "bytes_req == 5120"}
        return tracing(guest, events | {"kmem/mm_page_alloc": "order == 0"})

    with watch(pair.client) as at_client, watch(pair.server) as at_server:
        mount = pair.mount("3", "nconnect=4,noacl")
        pair.client.run(f"ls {mount}/folder; dd if=/dev/zero of={mount}/file bs=1M count=1")
        mount.unmount()

    for events in (at_client, at_server):
        vectors = [event.field("vector") for event in events if event.field("vector")]
        assert len(vectors) >= 2 and set(vectors) == {"0"}
        buffers = {event.field("node") for event in events if event.name == "kmem_cache_alloc"}
        assert buffers == {str(node)}
        # Those of the connection's own, and not of the slab allocator for it.
        pages = [
            int(event.field("pfn"), 16) // (HALF << 8)
            for event in events
            if event.name == "mm_page_alloc" and "[rpcrdma]" in "".join(event.stack[:4])
            if "slab" not in "".join(event.stack[:4])
        ]
        assert len(pages) >= 8 and set(pages) == {node}
