# SPDX-License-Identifier: GPL-2.0
"""Connections spread over two wires, leave one that fails, and come back."""

import errno
import re
import time
from collections import Counter

import pytest

from harness.ctl import CTL, report
from outages.rails import LOSSES, RAILS, Rails, rail_states, wait_for_spread
from outages.scenarios import FOR_EVER

#: Ten minutes, so that the RPC timeout rescues nothing.
NO_TIMEOUT = "timeo=6000"
#: Everything of RoCE but the connection manager's datagrams.
RELIABLE_PACKETS = "udp dport 4791 @th,64,8 != 0x64"


def start(rig, version="4.2", connections=4, provider="rxe", server="rust", profile="mixed"):
    rails = Rails(rig.start(provider, server=server)).without_delegations()
    work = rig.run(rig.pair.mount(version, f"{NO_TIMEOUT},nconnect={connections}"), profile)
    if connections > 1:
        rails.wait_until_even(connections)
    return rails, work


def total(rails, key):
    return sum(row[key] for row in rails.client.connections("client"))


def repeats(mount):
    """How many calls were sent more than once."""
    counts = re.findall(r"^\s+[A-Z_]+: (\d+) (\d+) ", mount.stats(), re.M)
    return sum(int(sent) - int(calls) for calls, sent in counts)


def bytes_by_device(rails):
    counts = Counter()
    for row in rails.client.connections("client"):
        counts[row["device"]] += row["bytes_sent"] + row["bytes_received"]
    return counts


@pytest.mark.parametrize(
    ("provider", "server"),
    [
        pytest.param("rxe", "rust", marks=pytest.mark.debug),
        pytest.param("siw", "rust", marks=[pytest.mark.slow, pytest.mark.debug]),
        pytest.param("rxe", "c", marks=pytest.mark.slow),
    ],
)
def test_io_is_spread_and_outlives_each_loss(rig, provider, server):
    rails, work = start(rig, provider=provider, server=server, profile="small")
    assert (rig.pair.client.loaded(), rig.pair.server.loaded()) == ("rust", server)
    before = bytes_by_device(rails)
    work.advance(600)
    moved = bytes_by_device(rails) - before
    assert [0.4 <= moved[wire.device] / moved.total() <= 0.6 for wire in rails.wires] == [True] * 2
    work.finish()

    work = rig.run(work.mount)
    for turn, loss in enumerate(LOSSES):
        print(loss.name)
        wire = rails.wires[turn % 2]
        moves, failures = total(rails, "moves"), rails.state(wire)["failures"]
        with loss.inflict(rails, wire):
            rails.wait_until_all_on(rails.other(wire), 4)
            work.progress()
            rails.wait_for(wire, "down")
        assert rails.state(wire)["failures"] > failures
        rails.wait_until_even(4)
        assert total(rails, "moves") >= moves + 4
    work.finish()


@pytest.mark.debug
def test_returning_rail_takes_its_share_with_no_call_sent_twice(rig):
    rails = Rails(rig.start())
    first, second = rails.wires
    with rails.cut(second):
        work = rig.run(rig.pair.mount("3", "nconnect=4"))
        rails.wait_until_all_on(first, 4)
        rails.wait_for(second, "down")
        assert "timed out" in rails.state(second)["last_error"]
    rails.wait_until_even(4)
    work.advance(20)
    work.finish()
    assert (total(rails, "moves"), repeats(work.mount)) == (2, 0)
    move = r"moved connection \d+ of server 192.0.2.1 from 192.0.2.1 on rxe0"
    assert len(rig.client.lines(f"{move} to 198.51.100.1 on rxe1: to balance the rails")) == 2
    assert len(rig.client.lines("rail 198.51.100.1 on rxe1 of server 192.0.2.1 is up")) == 1


def test_only_connection_fails_over_and_logs_one_line(rig):
    rails, work = start(rig, connections=1)
    wire = rails.settle(work.mount)
    rig.pair.check_consoles()
    rails.client.console.forget()
    with rails.cut(wire):
        rails.wait_until_all_on(rails.other(wire), 1)
        work.progress()
        rails.wait_for(wire, "down")
        (move,) = rig.client.lines("connection [0-9t]|connect(?:ed)? to")
        assert f"from {wire.server} on {wire.device} to {rails.other(wire).server} on " in move
        assert move.endswith(f": {rails.client.connection('client')['last_error']}")
        text = rails.client.run(f"{CTL} status").stdout
        assert f"  rail {rails.other(wire).server} of 192.0.2.1:20049; " in text
        assert re.search(rf"^192.0.2.1 +{wire.server} +down .*\n  .*last error: ", text, re.M), text
        work.finish()


@pytest.mark.debug
def test_call_that_the_server_still_works_on_stalls_no_other(rig):
    rails, server = Rails(rig.start()).without_delegations(), rig.pair.server
    server.nfsd.use_disk()
    mount = rig.pair.mount("4.2", NO_TIMEOUT)
    writer, wire = mount.prepare_write(65536), rails.settle(mount)
    with server.nfsd.frozen():
        writer.send("\n")
        server.nfsd.wait_for_frozen_threads(1)
        rig.client.drop_frames(interface=wire.interface)
        rails.wait_until_all_on(rails.other(wire), 1)
        assert mount.statfs(3).wait(30).stdout == "ok\n" * 3
        assert writer.running
    writer.wait(30)
    assert server.read_bytes("/export/file") == bytes(65536)
    assert rig.client.dropped_frames(wire.interface)
    rig.run(mount).finish()


@pytest.mark.slow
def test_slow_call_puts_a_move_off_and_stalls_no_other(rig):
    rails, server = Rails(rig.start()), rig.pair.server
    server.nfsd.use_disk()
    mount = rig.pair.mount("3", NO_TIMEOUT)
    writer, wire = mount.prepare_write(65536), rails.settle(mount)
    with server.nfsd.frozen():
        writer.send("\n")
        server.nfsd.wait_for_frozen_threads(1)
        refusal = report(rails.client, f"rails drain {wire.device} --timeout 0.5", 1)["error"]
        assert refusal["cause"] == "still-in-use"
        assert mount.statfs(3).wait(30).stdout == "ok\n" * 3
    writer.wait(30)
    report(rails.client, f"rails drain {wire.device}")
    assert repeats(mount) == 0


@pytest.mark.slow
def test_slow_server_is_not_taken_for_a_dead_rail_on_iwarp(rig):
    """With no credit for a NULL call, only new connections can tell."""
    rails, server = Rails(rig.start("siw")), rig.pair.server
    server.sysctl("svc_rdma/max_requests", 4)
    server.nfsd.use_disk()
    mount = rig.pair.mount("4.2", f"{NO_TIMEOUT},wsize=4096")
    writer = mount.prepare_write(4 * 4096)
    rails.settle(mount)
    connects, tried = total(rails, "connects"), rig.connects()
    with server.nfsd.frozen():
        writer.send("\n")
        rails.client.wait_until(lambda: rig.connects() >= tried + 4, "two rounds of checks")
    writer.wait()
    assert total(rails, "connects") == connects
    assert [rails.state(wire)["failures"] for wire in rails.wires] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["flaps", "carries nothing"])
def test_bad_rail_is_held_out_for_longer_each_time(rig, trouble):
    rails, work = start(rig, profile="small")
    good, bad = rails.wires

    def wait_for_hold(millis):
        rails.client.wait_until(lambda: rails.state(bad)["held_ms"] > millis, "a longer hold")
        assert rails.state(bad)["held_ms"] <= 2 * millis
        work.progress()

    if trouble == "flaps":
        for millis in (500, 1000, 2000, 4000):
            rails.wait_until_even(4)
            rig.client.event("port_error", bad.device)
            rig.client.event("port_active", bad.device)
            wait_for_hold(millis)
    else:
        with rails.cut(bad, RELIABLE_PACKETS):
            for millis in (1000, 2000, 4000):
                wait_for_hold(millis)
    assert (rails.state(good)["state"], rails.state(good)["last_error"]) == ("live", "-")
    rails.wait_until_even(4)
    work.finish()


@pytest.mark.debug
def test_drained_adapter_can_be_serviced(rig):
    rails, work = start(rig, "3")
    first, second = rails.wires
    found = report(rails.client, f"rails drain {second.device}")
    assert found["lines"] == ["192.0.2.1 198.51.100.1 drain"]
    assert (found["rails"][1]["drained"], found["rails"][1]["connections"]) == (1, 0)
    assert report(rails.client, "rails drain eth0", 1)["error"]["cause"] == "last-rail"
    rails.wait_until_all_on(first, 4)
    connects = total(rails, "connects")
    with rails.removed(second, "client"):
        work.progress()
    assert total(rails, "connects") == connects
    report(rails.client, f"rails resume {second.server}")
    rails.wait_until_even(4)
    work.finish()
    assert repeats(work.mount) == 0
    assert len(rig.client.lines("its rail is being drained")) == 2


@pytest.mark.slow
def test_drained_rail_is_better_than_none(rig):
    rails = Rails(rig.start())
    drained, other = rails.wires
    rails.set(f"remove {drained.server}")
    work = rig.run(rig.pair.mount("4.2"))
    rails.set(f"{drained.server} drain {other.server}")
    rails.wait_until_all_on(other, 1)
    with rails.crashed(other, "client"):
        rails.wait_until_all_on(drained, 1)
        work.progress()
    rails.wait_until_all_on(other, 1)
    work.finish()


@pytest.mark.debug
@pytest.mark.slow
def test_checks_that_lack_memory_do_not_spin(rig):
    rails, work = start(rig, connections=1)
    wire = rails.settle(work.mount)
    rig.client.fail("create_qp", times=FOR_EVER, error=errno.ENOMEM)
    began = time.monotonic()
    # A third rail changes how ties are broken, and the connection's own attempts would count too.
    both = " ".join(each.server + " standby" * (each != wire) for each in rails.wires)
    rails.set(f"{both} 198.51.100.1 from 198.51.100.2 standby")
    rig.client.wait_for("failed_create_qp", 3)
    assert rig.client.count("failed_create_qp") <= time.monotonic() - began + 1
    rails.wait_until_all_on(wire, 1)
    rig.client.heal()
    work.finish()


@pytest.mark.slow
def test_standby_serves_only_while_no_other_works(rig):
    rails = Rails(rig.start())
    standby, main = rails.wires
    rails.set(f"{standby.server} standby {main.server}")
    work = rig.run(rig.pair.mount("4.2", "nconnect=2"))
    rails.wait_until_all_on(main, 2)
    with rails.crashed(main, "client"):
        rails.wait_until_all_on(standby, 2)
        work.progress()
    rails.wait_until_all_on(main, 2)
    work.finish()


@pytest.mark.debug
@pytest.mark.slow
def test_mount_waits_killably_while_all_rails_are_down(rig):
    rails, work = start(rig, connections=2)
    first, second = rails.wires
    with rails.cut(first):
        with rails.crashed(second, "client"):
            for wire, why in ((first, "timed out|retries exceeded"), (second, "fatal|EIO")):
                rails.client.wait_for_log(f"rpcrdma: rail {wire.server} .* is down: .*({why})")
            work.wait_until_stuck()
            call = work.mount.statfs(1)
            rails.client.wait_for_log("rpcrdma: cannot connect to ")
            assert call.running
            call.kill()
            assert call.wait(check=False).status == 128 + 9
        work.progress()
        rails.wait_until_all_on(second, 2)
    work.finish()


@pytest.mark.debug
@pytest.mark.slow
def test_line_comes_and_goes_under_a_mount(rig):
    rails = Rails(rig.start())
    rails.set("remove 192.0.2.1")
    work = rig.run(rig.pair.mount("3", "nconnect=2"))
    wait_for_spread(rails.client, {"-": 2})
    for _ in range(2):
        rails.set("192.0.2.1 198.51.100.1")
        rails.wait_until_even(2)
        rails.set("remove 192.0.2.1")
        wait_for_spread(rails.client, {"-": 2})
    work.finish()
    assert repeats(work.mount) == 0


@pytest.mark.slow
def test_ipv6_rail_serves_an_ipv4_mount(rig):
    client = rig.start().pair.client
    client.write(RAILS, "192.0.2.1 2001:DB8::1 from 2001:db8::2\n")
    work = rig.run(rig.pair.mount("4.2", "nconnect=2"))
    wait_for_spread(client, {"192.0.2.1": 1, "2001:db8::1 from 2001:db8::2": 1})
    work.finish()


@pytest.mark.slow
def test_doctor_tries_every_rail(rig):
    rails = Rails(rig.start())

    def results(status):
        found = report(rails.client, "doctor server", status)
        return found, [(c["result"], c["message"]) for c in found["checks"] if c["check"] == "rail"]

    before = rig.pair.server.sysctl("svc_rdma/rdma_stat_recv")
    assert results(0)[1] == [
        ("ok", f"{w.server} answers from {w.client} on {w.interface}, through {w.device}/1")
        for w in rails.wires
    ]
    assert rig.pair.server.sysctl("svc_rdma/rdma_stat_recv") == before + 4
    with rails.cut(rails.wires[0]):
        found, checks = results(1)
    assert sorted(result for result, _ in checks) == ["failed", "ok"]
    assert found["problem"]["cause"] == "host-unreachable"
    assert found["problem"]["message"].startswith("192.0.2.1: ")


@pytest.mark.slow
def test_two_adapters_on_one_subnet(rig):
    """The server hears both of the client's ports, as through a switch."""
    client, server = rig.start().pair.client, rig.pair.server
    server.add_bond("198.51.100.1", "broadcast")
    client.defer("ip link set eth1 down; ip link set eth2 down")
    for number in (1, 2):
        port, address = f"eth{number}", f"198.51.100.{number + 1}"
        settings = " ".join(f"net/ipv4/conf/{port}/arp_{key}=0" for key in ("ignore", "announce"))
        client.run(f"sysctl -w {settings}")
        client.defer(f"ip rule delete from {address} || true; ip address flush {port}")
        client.defer(f"sysctl -w {settings}")
        client.run(f"ip link set {port} mtu 9000 up; ip address add {address}/24 dev {port}")
        client.add_device("rxe", port)

    def subnets():
        return [c for c in report(client, "doctor server")["checks"] if c["check"] == "subnet"]

    assert [check["result"] for check in subnets()] == ["warning"] * 2
    advice = re.findall("`(.*?)`", "".join(check["message"] for check in subnets()))
    assert {"arp_ignore", "arp_announce", "rule"} <= set(re.findall(r"\w+", " ".join(advice)))
    client.run("\n".join(advice))
    assert [check["result"] for check in subnets()] == ["ok"] * 2

    report(client, "rails set --temporary 198.51.100.1 from all")
    first, second = (f"198.51.100.1 from 198.51.100.{host}" for host in (2, 3))
    checks = report(client, "doctor 198.51.100.1")["checks"]
    assert [check["message"].split()[-1] for check in checks[-2:]] == ["rxe1/1", "rxe2/1"]
    work = rig.run(client.mount(server, "4.1", "nconnect=2", address="198.51.100.1"))
    wait_for_spread(client, {first: 1, second: 1})
    assert [row["device"] for row in rail_states(client).values()] == ["rxe1", "rxe2"]
    rig.client.drop_frames(interface="eth1")
    client.defer("nft flush ruleset")
    wait_for_spread(client, {second: 2})
    work.progress()
    work.finish()
    work.mount.unmount()
