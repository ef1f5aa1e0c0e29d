# SPDX-License-Identifier: GPL-2.0
"""No call runs twice, and none goes to another server."""

import re

import pytest

from harness import PORT
from harness.ctl import report
from outages.rails import RAILS, Rails, rail_states, spread, wait_for_spread

#: In a folder each, so that they are in flight together.
CALLS = {
    "mkdir": "mkdir made",
    "rename": "mv -T file renamed",
    "remove": "unlink file",
    "create": "set -C; : >made",
}
#: Takes away what the first run did, so that a second would show.
UNDO = """cd /export; mv mkdir/made mkdir/first; mv create/made create/first
    touch rename/file remove/file"""
ARE_DONE = (
    "cd /export; test -e mkdir/made -a -e create/made -a ! -e rename/file -a ! -e remove/file"
)


class LostReplies:
    """Has the server run each of `CALLS` while the wire that brought them is cut."""

    def __init__(self, rig, version, options=""):
        self.rails, self.server = Rails(rig.start(), options), rig.pair.server
        self.server.nfsd.use_disk()
        self.rails.without_delegations()
        self.server.run(f"cd /export; mkdir {' '.join(CALLS)}; touch rename/file remove/file")
        self.mount = rig.pair.mount(version, "timeo=6000")
        self.wire = self.rails.settle(self.mount)
        client = rig.pair.client
        # On any transport, nfsd runs an NFSv4.0 owner's first OPEN again, as it is unconfirmed.
        client.run(f": >{self.mount}/first")
        with self.server.nfsd.frozen():
            self.jobs = [client.start(f"cd {self.mount}/{n}; {c}") for n, c in CALLS.items()]
            self.server.nfsd.wait_for_frozen_threads(len(CALLS))
            # The other wire too, so that no call is sent again before UNDO.
            for wire in self.rails.wires:
                rig.client.drop_frames(interface=wire.interface)
        self.server.wait_until(lambda: not self.server.run(ARE_DONE, check=False).status, "them")
        self.server.run(UNDO)
        rig.client.pass_frames(self.rails.other(self.wire).interface)
        self.rails.wait_for(self.wire, "down")
        self.rails.wait_for(self.rails.other(self.wire), "live")

    def ran_twice(self):
        for job in self.jobs:
            job.wait()
        left = set(self.server.run("cd /export; ls -d */made */file || true").stdout.split())
        return {path.split("/")[0] for path in left ^ {"rename/file", "remove/file"}}


@pytest.mark.parametrize("version", ["4.1", "4.2"])
@pytest.mark.sampled(2)
def test_session_replays_from_another_source_and_no_call_runs_twice(rig, version):
    calls = LostReplies(rig, version)
    assert calls.ran_twice() == set()
    assert spread(rig.pair.client) == {calls.rails.other(calls.wire).server: 1}


@pytest.mark.parametrize("version", [pytest.param("3", marks=pytest.mark.debug), "4.0"])
@pytest.mark.sampled(2)
def test_without_a_session_calls_wait_for_their_source_and_none_runs_twice(rig, version):
    calls, client = LostReplies(rig, version), rig.pair.client
    client.wait_for_log(f"cannot connect to {calls.wire.server}:")
    assert all(job.running for job in calls.jobs)
    assert not spread(client)
    rig.client.pass_frames(calls.wire.interface)
    assert calls.ran_twice() == set()


@pytest.mark.slow
def test_any_source_lets_v3_move_and_then_calls_do_run_twice(rig):
    """This is the danger that the manual warns of, and shows that the tests above would see it."""
    assert LostReplies(rig, "3", "any-source").ran_twice() == set(CALLS)


@pytest.mark.slow
def test_v3_fails_over_to_another_address_from_the_same_source(rig):
    client, server = rig.start().pair.client, rig.pair.server
    server.run("ip address add 192.0.2.11/24 dev eth0")
    server.defer("nft flush ruleset; ip address delete 192.0.2.11/24 dev eth0")
    client.write(RAILS, "192.0.2.1 192.0.2.11 standby\n")
    work = rig.run(rig.pair.mount("3"))
    client.wait_until(lambda: rail_states(client)["192.0.2.11"]["state"] == "live", "a check")
    rig.server.drop_frames("ip daddr 192.0.2.1")
    wait_for_spread(client, {"192.0.2.11": 1})
    work.progress()
    work.finish()
    assert work.mount.xprt().sends > work.mount.xprt().receives


def calls_served(guest):
    """NFSv3's procedures and NFSv4's operations that nfsd has run, but for NULL."""
    stats = dict(line.split(" ", 1) for line in guest.read("/proc/net/rpc/nfsd").splitlines())
    counts = {name: map(int, stats[name].split()[2:]) for name in ("proc3", "proc4ops")}
    return {(name, at): n for name, own in counts.items() for at, n in enumerate(own, 1)}


@pytest.mark.parametrize("version", [pytest.param("3", marks=pytest.mark.debug), "4.2"])
@pytest.mark.slow
def test_address_of_another_server_gets_no_call(rig, version):
    """The other server is the client's own nfsd, whose export has the same root handle."""
    rails, client = Rails(rig.start()), rig.pair.client
    client.nfsd.start()
    before = calls_served(client)
    rails.set("192.0.2.1 198.51.100.2 any-source")
    work = rig.run(rig.pair.mount(version, "nconnect=2"))
    client.wait_for_log("rail 198.51.100.2 .* is down: it leads to another server")
    assert report(client, "doctor server", 1)["problem"]["cause"] == "rail-other-server"
    with rails.cut(rails.wires[0]):
        client.wait_for_log(f"cannot connect to 198.51.100.2:{PORT} .*another server")
    work.progress()
    work.finish()
    exchange_id = ("proc4ops", 42)
    assert {call for call, n in calls_served(client).items() if n != before[call]} == {exchange_id}


@pytest.mark.slow
def test_new_mount_does_not_go_by_who_had_the_address_before(rig):
    rails = Rails(rig.start())
    first, second = rails.wires
    mount = rig.pair.mount("4.2")
    rails.wait_for(second, "live")
    mount.unmount()
    rails.client.wait_until(lambda: not rails.client.connections(), "the transport to go")
    with rails.cut(first):
        mounting = rails.client.start(mount.command(first.server))
        rails.wait_for(first, "down")
        assert (rails.state(second)["state"], spread(rails.client)) == ("untried", {})
    mounting.wait()


@pytest.mark.slow
def test_server_that_does_not_name_itself_needs_trust(rig):
    rails, server = Rails(rig.start(nfsd=False)), rig.pair.server
    server.nfsd.prepare()
    server.run(f"rpc.nfsd --no-nfs-version 4 --rdma={PORT} 8")
    assert re.search(r"-4\b", server.read("/proc/fs/nfsd/versions"))
    work = rig.run(rig.pair.mount("3", "nconnect=2"))
    rails.client.wait_for_log("rail 198.51.100.1 .* is down: .* add trust")
    rails.wait_until_all_on(rails.wires[0], 2)
    assert report(rails.client, "doctor server", 1)["problem"]["cause"] == "rail-unproven"
    rails.set("192.0.2.1 198.51.100.1 trust")
    rails.wait_until_even(2)
    work.finish()


@pytest.mark.slow
def test_client_id_is_confirmed_from_the_address_that_asked_for_it(rig):
    """A better rail appears while EXCHANGE_ID is in flight, and CREATE_SESSION must not take it."""
    rails, client, server = Rails(rig.start()), rig.pair.client, rig.pair.server
    first, second = rails.wires
    rails.set(f"{first.server} {second.server} standby")
    mount = rig.pair.mount("4.2")
    rails.wait_for(second, "live")
    # Each call takes so long that the line changes between two.
    server.run("tc qdisc add dev eth0 root netem delay 200ms")
    server.defer("tc qdisc delete dev eth0 root")
    asking = server.trace("nfsd/nfsd_compound_status")
    (record,) = server.run(
        "ls /proc/fs/nfsd/clients/*/info | xargs grep -l ': confirmed'"
    ).stdout.split()
    server.write(record.replace("info", "ctl"), "expire\n")
    call = mount.statfs(1)
    asking.expect("OP_BIND_CONN_TO_SESSION|OP_DESTROY_SESSION|OP_SEQUENCE")
    asking.expect("OP_EXCHANGE_ID")
    rails.set(f"{first.server} drain {second.server}")
    assert call.wait().stdout == "ok\n"
    rails.client.wait_until(lambda: not rails.state(first)["connections"], "the drain")
    assert mount.statfs(1).wait().stdout == "ok\n"
    assert rig.client.lines("its rail is being drained")
    assert "clientid is in use" not in client.log()
    assert not re.search(r"OP_CREATE_SESSION status=10017", asking.stdout)
