# SPDX-License-Identifier: GPL-2.0
"""What mountstats reports, and what the fast path costs in registrations."""

import os
import re

import pytest

from harness.exact import download, upload
from harness.fault import Faults
from harness.trace import tracing

COUNT = 4


def direct_io(pair, mount, direction, size):
    files = {
        "read": f"if={mount}/file iflag=direct of=/dev/null",
        "write": f"if=/dev/zero of={mount}/file oflag=direct conv=notrunc",
    }
    pair.client.run(f"dd {files[direction]} bs={size} count={COUNT}")


@pytest.mark.parametrize("client", ["rust", "c"])
def test_xprt_line_means_what_it_does_in_c(pair, client):
    mount = pair.configure(client=client).mount("4.1")
    assert re.search(r"^\txprt:\trdma( \d+){27}$", mount.stats(), re.M)

    def change(action, *args):
        before = mount.xprt()
        action(pair, mount, *args)
        return mount.xprt().since(before)

    pair.server.write("/export/file", b"")
    writes = change(direct_io, "write", 65536)
    assert (writes.read_chunks, writes.write_chunks) == (COUNT, 0)
    reads = change(direct_io, "read", 65536)
    assert (reads.read_chunks, reads.write_chunks) == (0, COUNT)
    # The OPEN may have had a Reply chunk.
    assert COUNT * 65536 <= reads.rdma_bytes_replied <= reads.rdma_bytes_requested
    assert reads.rdma_bytes_requested < (COUNT + 1) * 65536
    assert change(direct_io, "write", 512).pullup_bytes >= COUNT * 512
    assert change(direct_io, "read", 512).fixup_bytes >= COUNT * 512
    assert change(download, "directory").reply_chunks > 0
    assert change(upload, "acls").nomsg_calls > 0

    total = mount.xprt()
    assert (total.port, total.connects, total.bad_xids, total.bad_replies) == (0, 1, 0, 0)
    assert total.sends == total.receives > 4 * COUNT
    assert total.regions_allocated > 0
    assert total.reply_waits == 0
    # The C module counts a wait for a region as a failure.
    assert total.failed_marshals == 0 or pair.client.module == "c"


@pytest.mark.parametrize("version", ["3", "4.2"])
def test_fast_path_registrations(pair, version):
    """The module's own counts must agree with those taken at the adapter."""
    pair.configure()
    faults = Faults(pair.client).load()
    pair.server.write("/export/file", os.urandom(COUNT << 20))
    mount = pair.mount(version)
    # The first OPEN of a file, with its attributes, is not the I/O to be counted.
    mount.open_then("")

    for direction, size, regions in (
        ("read", 1 << 20, COUNT),
        ("write", 1 << 20, COUNT),
        ("read", 4096, 0),
        ("write", 4096, 0),
    ):
        keys = ("registrations", "local_invalidates", "remote_invalidates")
        faults.zero()
        before = pair.client.connection("client")
        direct_io(pair, mount, direction, size)
        after, verbs = pair.client.connection("client"), faults.counters()
        assert after["sends"] - before["sends"] >= COUNT
        assert [after[key] - before[key] for key in keys] == [regions, 0, regions], (
            direction,
            size,
        )
        posted = ("registrations", "local_invalidations", "remote_invalidations")
        assert [verbs[key] for key in posted] == [regions, 0, regions], (direction, size)
    faults.check()


def test_client_on_siw_invalidates_its_own_regions(pair):
    """siw would let a server that guesses a key invalidate it before it is registered."""
    mount = pair.configure(provider="siw").mount("3")
    direct_io(pair, mount, "write", 65536)
    direct_io(pair, mount, "read", 65536)
    line = pair.client.connection("client")
    assert (line["remote_invalidate"], line["remote_invalidates"]) == (0, 0)
    assert line["local_invalidates"] == line["registrations"] >= 2 * COUNT
    # These lie between the three numbers that we leave at zero, and tools know them by position.
    assert mount.xprt()[-6:] == (0, 0, line["regions"], line["local_invalidates"], 0, 0)


def test_head_of_a_call_is_at_most_a_page(pair):
    mount = pair.configure().mount("4.2")
    with tracing(pair.server, {"sunrpc/svc_xdr_recvfrom": ""}, stacks=False) as calls:
        direct_io(pair, mount, "write", 4096)
    assert mount.xprt().read_chunks == 0
    assert sum(int(call.field("len")) > 4096 for call in calls) == COUNT
    assert max(int(re.findall(r"\d+", call.field("head"))[-1]) for call in calls) == 4096
    assert pair.server.read_bytes("/export/file") == bytes(COUNT * 4096)


def test_status_tells_connections_apart_and_keeps_the_last_error(pair):
    mount = pair.configure().mount("3", "nconnect=2")
    pair.client.run(f"for n in 1 2 3 4; do stat -f {mount}; done")
    for guest in pair.guests:
        lines, netns = guest.connections(), guest.run("stat -Lc %i /proc/self/ns/net").stdout
        assert len({line["id"] for line in lines}) == len(lines) >= 2
        assert {(line["netns"], line["last_error"]) for line in lines} == {(int(netns), "-")}
    assert sum(line["accepted"] for line in pair.server.connections("listener")) == 2

    pair.server.remove_device()
    pair.server.add_device()
    pair.client.run(f"for n in 1 2 3 4; do stat -f {mount}; done")
    for line in pair.client.connections("client"):
        assert line["reconnects"] == line["connects"] - 1 >= 1
        assert line["last_error"] != "-"
    (listener,) = (line for line in pair.server.connections("listener") if line["accepted"])
    assert re.fullmatch(r"client 192.0.2.2:\d+: the device was removed", listener["last_error"])
