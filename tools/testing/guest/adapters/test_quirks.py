# SPDX-License-Identifier: GPL-2.0
"""What particular drivers, the RDMA core and `rdma_cm` need."""

import time

import pytest

from harness.exact import round_trip
from harness.fault import Traits
from harness.profiles import ADAPTERS
from harness.trace import probe, tracing

debug, slow = pytest.mark.debug, pytest.mark.slow


def start_as(rig, name):
    provider, dma, traits = ADAPTERS[name]
    return rig.start(provider, dma=dma, traits=traits).pair


def check_one_write(pair, mount, size):
    pair.client.run(f"head -c {size} /dev/urandom >/tmp/data")
    pair.client.run(f"dd if=/tmp/data of={mount}/file bs={size} oflag=direct")
    written = pair.server.run("sha256sum </export/file").stdout
    assert written == pair.client.run("sha256sum </tmp/data").stdout


def test_server_has_regions_for_max_sgl_rd_only_if_it_uses_them(rig):
    mount = rig.start(traits=Traits(max_sgl_rd=3)).pair.mount("3")
    round_trip(rig.pair, mount)
    assert rig.server.count("reads") > 0
    regions = rig.server.count("live_regions")
    assert regions == rig.pair.server.connection("server")["regions"]
    takes_scatterlists = not rig.pair.kernel.rw_suffix
    assert (regions > 0) == (rig.server.count("registrations") > 0) == takes_scatterlists


@debug
@pytest.mark.parametrize("known", [True, False], ids=["hns", "unknown-driver"])
@pytest.mark.sampled(2)
def test_device_without_local_inv_fences_by_deregistering(rig, known):
    pair = start_as(rig, "hns") if known else rig.start(traits=Traits(refuse_local_inv=True)).pair
    # The server invalidates only for a call with one region.
    pair.client.sysctl("rdma_region_pages", 20)
    mount = pair.mount("3")
    round_trip(pair, mount, "buffered direct directory")
    counters, status = rig.client.counters(), pair.client.connection("client")
    assert counters["local_invalidations"] == 0
    assert counters["refused_requests"] == rig.connects() - 1 == (not known)
    assert counters["registrations"] > counters["remote_invalidations"] + counters["live_regions"]
    assert counters["live_regions"] == status["regions"]
    assert len(rig.client.lines("has no LOCAL_INV")) == 1

    # Calls with one region still need no new one.
    pair.client.run(f"dd if=/dev/zero of={mount}/file bs=64k count=50 oflag=direct")
    later = pair.client.connection("client")
    assert later["remote_invalidates"] > status["remote_invalidates"]


@slow
@debug
def test_failed_deregistration_is_no_fence(rig):
    pair = start_as(rig, "hns")
    pair.client.sysctl("rdma_region_pages", 20)
    mount = pair.mount("3")
    rig.client.fail("dereg_mr")
    rig.run(mount, "large", 1).finish()
    assert rig.client.count("failed_dereg_mr") == 1
    # The debug kernel has no names for errors.
    assert rig.client.lines("lost connection .*: deregistering memory failed with (?:EIO|error 5)")


@debug
@pytest.mark.parametrize("name", ["hns", "hfi1"])
def test_cancelled_call_is_fenced_where_local_inv_cannot_do_it(rig, name):
    pair = start_as(rig, name)
    rig.abandons_calls = True
    pair.server.write("/export/file", bytes(1 << 20))
    mount = pair.mount("3", "nocto,noacl,actimeo=600")
    reader = mount.open_then("exec dd bs=256k count=1 iflag=direct of=/dev/null <&3")
    regions = rig.client.count("live_regions")
    with pair.server.nfsd.stalled():
        reader.send("\n")
        pair.client.wait_until(lambda: mount.xprt().write_chunks, "the READ to go out")
        assert pair.client.run(f"umount -f -i -c {mount}", check=False).status
        assert reader.wait(check=False).status
        assert rig.client.count("local_invalidations") == 0
        if name == "hns":
            assert rig.client.count("live_regions") == regions - 1
            assert not rig.client.lines("lost connection")
        else:
            pair.client.wait_for_log("lost connection .* no other way to fence")


@debug
@pytest.mark.parametrize(
    ("region_pages", "packets"),
    [(256, 244), (32, 0), (32, 244)],
    ids=["one-segment", "first-segment", "last-segment"],
)
def test_read_that_rxe_breaks_and_calls_a_success_never_reaches_nfsd(rig, region_pages, packets):
    pair = rig.start(dma="none").pair
    pair.client.sysctl("rdma_region_pages", region_pages)
    mount = pair.mount("3")
    rig.server.fail("read_response", skip=packets)
    steps = {"rpcrdma/svcrdma_post_read_chunk": "", "rpcrdma/svcrdma_read_finished": ""}
    with tracing(pair.server, steps, stacks=False) as events:
        check_one_write(pair, mount, "1M")
    assert rig.server.count("failed_read_response") == 1
    # The WRITE that is sent again may mend the file.
    assert [event.name for event in events] == [
        "svcrdma_post_read_chunk",
        "svcrdma_post_read_chunk",
        "svcrdma_read_finished",
    ]


@pytest.mark.parametrize("opcode", [0x0D, 0x10], ids=["first", "only"])
def test_rxe_repeats_a_read_whose_response_lost_a_packet(rig, opcode):
    """A response of one packet is the confirming Read's. The debug kernel has no `numgen`."""
    pair = rig.start().pair
    mount = pair.mount("3")
    with rig.server.deaf(f"udp dport 4791 @th,64,8 {opcode} numgen inc mod 1000 0"):
        check_one_write(pair, mount, "64k")
    assert rig.connects() == 1


@slow
@pytest.mark.parametrize(("name", "disconnects"), [("cxgb4", False), ("irdma", True)])
def test_only_cxgb4_is_not_asked_for_an_orderly_close(rig, name, disconnects):
    pair = start_as(rig, name)
    mount = pair.mount("3")
    with tracing(pair.client, {probe(pair.client, "rdma_disconnect"): ""}, stacks=False) as calls:
        mount.unmount()
        pair.server.wait_until(lambda: not pair.server.connections("server"), "the server to hear")
    assert bool(calls) == disconnects


def test_iwarp_connect_that_is_overdue_is_not_spoilt(rig):
    pair = rig.start("siw", nfsd=False).pair
    pair.server.nfsd.start(threads=1)
    pair.server.nfsd.use_disk()
    writer = pair.mount("3").prepare_write(4096)
    pair.client.sysctl("rdma_connect_timeout_ms", 100)
    # With its only thread stuck, the server accepts nothing.
    with pair.server.nfsd.frozen():
        writer.send("\n")
        pair.server.nfsd.wait_for_frozen_threads(1)
        rig.client.break_connections()
        rig.client.wait_for("qps_created", 2)
        time.sleep(0.5)
        assert pair.client.connection("client")["state"] == "connecting"
    writer.wait()
    assert not rig.client.lines("cannot connect")


def test_iwarp_listener_has_the_type_of_service(rig):
    server = rig.start("siw", nfsd=False).pair.server
    server.sysctl("svc_rdma/tos", 104)
    server.nfsd.start()
    assert rig.server.count("listener_tos") == 104


def test_first_mount_after_a_crash_outlasts_the_stale_connection(rig):
    mount = rig.start().pair.mount("3")
    # The new device gives out the same queue pair number.
    with rig.server.deaf():
        mount.unmount()
        rig.client.remove_device()
    rig.client.add_device()
    round_trip(rig.pair, rig.pair.mount("4.2", "retry=0"), "symlinks")
    assert rig.client.lines("stale conn")


@slow
def test_bound_iwarp_listener_follows_its_address_to_another_adapter(rig):
    server = rig.start("siw", nfsd=False).pair.server
    server.run("ip link set eth1 up; ip address add 198.51.100.1/24 dev eth0")
    server.defer("ip address flush to 198.51.100.1; ip link set eth1 down")
    server.add_device("siw", "eth1")
    rig.listen_on("198.51.100.1")
    assert server.connection("listener")["device"] == "siw0"
    server.run("ip address flush to 198.51.100.1; ip address add 198.51.100.1/24 dev eth1")
    server.wait_until(lambda: server.connection("listener")["device"] == "siw1", "the move", 20)


@slow
@pytest.mark.only_on("stock", "debug")
def test_listener_does_not_count_on_a_device_of_another_namespace(rig):
    """Linux 6.12 cannot move a soft adapter to another namespace."""
    server = rig.pair.server
    server.run("rdma system set netns exclusive")
    rig.pair.after_reset.callback(
        server.wait_until,
        lambda: not server.run("rdma system set netns shared", check=False).status,
        "the namespace to be gone",
    )
    rig.start()
    assert {row["state"] for row in server.connections("listener")} == {"listening"}
    server.run("ip netns add other; rdma dev set rxe0 netns other")
    server.defer("ip netns exec other rdma dev set rxe0 netns host; ip -all netns delete")
    server.run("ip netns attach host 1")
    assert {row["state"] for row in server.connections("listener")} == {"waiting"}
