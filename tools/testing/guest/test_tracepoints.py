# SPDX-License-Identifier: GPL-2.0
"""The tracepoints follow an RPC, a region and a connection from start to end, on both sides."""

import re

import pytest

from harness import CHECKOUT
from harness.guest import MOUNT_TRACING, TRACING
from harness.trace import tracing

pytestmark = pytest.mark.debug


def story(events, prefix, **fields):
    """The names of the events that have these fields, in order and without the prefix."""
    own = (e for e in events if all(e.field(key) == value for key, value in fields.items()))
    return [event.name.removeprefix(prefix) for event in own]


def first(events, name):
    return next(event for event in events if event.name == name)


def everything(guest):
    return tracing(guest, {"rpcrdma": ""}, stacks=False)


def test_a_read_a_write_and_their_regions(pair):
    mount = pair.configure().mount("3")
    with everything(pair.client) as near, everything(pair.server) as far:
        pair.client.run(
            f"dd if=/dev/zero of={mount}/file oflag=direct bs=64k count=1\n"
            f"dd if={mount}/file iflag=direct of=/dev/null bs=64k count=1"
        )
    client, server = str(pair.client.connection("client")["id"]), pair.server.connection("server")
    ending = ["reply", "mr_reminv", "mr_unmap", "fixup", "complete"]

    write = first(near, "xprtrdma_chunk_read")
    assert (write.field("id"), write.field("length")) == (client, "65536")
    steps = story(near, "xprtrdma_", xid=write.field("xid"))
    assert steps[:5] == ["marshal", "mr_map", "mr_fastreg", "chunk_read", "post_send"]
    assert sorted(steps[5:]) == sorted(ending) and steps[-1] == "complete"
    assert story(far, "svcrdma_", xid=write.field("xid"), id=str(server["id"])) == [
        *("decode_rqst", "decode_rseg", "post_read_chunk", "wc_read", "read_finished"),
        *("dispatch", "send_pullup", "post_send"),
    ]

    read = first(near, "xprtrdma_chunk_write")
    region = {"handle": read.field("handle")}
    assert story(near, "xprtrdma_", **region) == [
        *("mr_map", "mr_fastreg", "chunk_write", "mr_reminv", "decode_seg", "mr_unmap")
    ]
    assert story(far, "svcrdma_", **region) == ["decode_wseg", "encode_wseg"]
    assert "post_write_chunk" in story(far, "svcrdma_", xid=read.field("xid"))


def test_a_region_that_the_client_invalidates(pair):
    pair.configure().client.sysctl("rdma_region_pages", 20)
    with everything(pair.client) as events:
        mount = pair.mount("3")
        pair.client.run(f"dd if=/dev/zero of={mount}/file oflag=direct bs=128k count=1")
    handle = first(events, "xprtrdma_mr_localinv").field("handle")
    assert story(events, "xprtrdma_", handle=handle)[-3:] == [
        "mr_localinv",
        "wc_li_done",
        "mr_unmap",
    ]
    assert "xprtrdma_createmrs" in story(events, "")


def test_a_connection_and_its_device(pair):
    pair.configure()
    with everything(pair.client) as near, everything(pair.server) as far:
        mount = pair.mount("3")
        ids = [str(g.connection(g.name)["id"]) for g in (pair.client, pair.server)]
        pair.server.remove_device()
        pair.client.wait_for_log("lost connection")
        pair.server.add_device()
        pair.client.run(f"stat -f {mount}")
    lives = [[e for e in events if e.field("peer")] for events in (near, far)]
    assert story(lives[0], "xprtrdma_", id=ids[0])[:4] == [
        *("op_connect", "inline_thresh", "connect", "disconnect")
    ]
    assert story(lives[1], "svcrdma_", id=ids[1]) == [
        *("request", "accept", "device_removal", "disconnect")
    ]
    assert first(near, "xprtrdma_connect").text.endswith("peer=192.0.2.1:20049 connected on rxe0")
    assert first(far, "svcrdma_disconnect").text.endswith("the device was removed")
    assert story(far, "rpcrdma_client_", device="rxe0") == ["remove_one", "add_one"]


def test_the_manual_lists_every_event_of_both_modules(pair):
    def events(module):
        pair.client.load(module)
        names = pair.client.run(f"cd {TRACING}/events/rpcrdma; echo *_*").stdout.split()
        pair.client.unload()
        return set(names)

    pair.client.run(MOUNT_TRACING)
    ours, theirs = events("rust"), events("c")
    kept, dropped = (
        set(re.findall(r"`((?:xprt|svc|rpc)rdma_\w+)`", part))
        for part in (CHECKOUT / "docs/tracing.md").read_text().split("## Events of the C module")
    )
    assert kept == ours
    assert dropped - ours == theirs - ours
