# SPDX-License-Identifier: GPL-2.0
"""rpcrdmactl against live mounts, and against an administrator's mistakes."""

import contextlib
import json
import re
import time

import pytest

from harness import PORT
from harness.ctl import CTL, NOBODY, causes, report
from harness.trace import probe, tracing

CHECKS = ["module", "modprobe", "device", "port", "address", "route", "listener", "connect", "call"]
CHECKS += ["mountd"]
MIB = 1 << 20
# TCP's own connects keep off both ports. siw can share the second.
HOLD_PORTS = """
import signal, socket
held, shared = socket.socket(), socket.socket()
shared.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
held.bind(("", 3000))
shared.bind(("", 3001))
print()
signal.pause()
"""


def diagnosis(guest, arguments, cause, status=1, prefix=""):
    """The problem that doctor finds, which must be `cause` and take under ten seconds."""
    began = time.monotonic()
    found = report(guest, f"doctor {arguments}", status, prefix)
    assert time.monotonic() - began < 10, found
    assert found["problem"]["cause"] == cause, found
    assert found["problem"] in found["problems"]
    return found["problem"]


def assert_healthy(pair, target, prefix=""):
    """Every check passes, and the server's module has really received the calls."""
    before = pair.server.sysctl("svc_rdma/rdma_stat_recv")
    found = report(pair.client, f"doctor {target}", prefix=prefix)
    assert (found["result"], found["problem"]) == ("ok", None)
    assert [check["check"] for check in found["checks"]] == CHECKS
    assert pair.server.sysctl("svc_rdma/rdma_stat_recv") >= before + 2
    return {check["check"]: check for check in found["checks"]}


@contextlib.contextmanager
def changed(guest, do, undo):
    guest.run(do)
    try:
        yield
    finally:
        guest.run(undo)


def write(client):
    client.run("dd if=/dev/zero of=/mnt/nfs/file bs=1M count=2 oflag=direct")


@pytest.mark.shares
class TestWatching:
    @pytest.fixture
    def ends(self, pair):
        pair.once(lambda: write(pair.configure().mount("3").guest))
        return pair

    def test_status_as_json_is_the_status_file(self, ends):
        found = report(ends.client, "status")
        version = ends.client.read("/sys/module/rpcrdma/version").strip()
        assert found["module"] == {"implementation": "rust", "version": version}
        (row,), line = found["connections"], ends.client.connection("client")
        assert row.keys() == line.keys()
        for key in line.keys() - {"age"}:
            assert row[key] == (None if line[key] == "-" else line[key]), key
        assert row["bytes_sent"] >= 2 * MIB

        found = report(ends.server, "status")
        (accepted,) = [other for other in found["connections"] if other["peer"] == row["local"]]
        assert accepted["bytes_received"] >= 2 * MIB
        assert {line["local"] for line in found["listeners"]} == {f"0.0.0.0:{PORT}", f"[::]:{PORT}"}

    def test_status_as_text(self, ends):
        text = ends.client.run(f"{CTL} status").stdout
        assert re.match(r"rpcrdma \S+-rust, the Rust module\n", text)
        row = (
            rf"^/mnt/nfs +connected +192\.0\.2\.1:{PORT} +rxe0/1 +\d+[sm] +0/\d+ +\d\.\dM .* 5120/"
        )
        assert re.search(row, text, re.M), text
        text = ends.server.run(f"{CTL} status").stdout
        assert re.search(r"^192\.0\.2\.2 +connected +1 +0 +\S+ +\d\.\dM ", text, re.M), text
        assert re.search(rf"^0\.0\.0\.0:{PORT} +listening ", text, re.M), text
        text = ends.client.run(f"{CTL} status --verbose").stdout
        keys = [line.split()[0] for line in text.splitlines()[2:]]
        assert keys == list(ends.client.connection("client"))

    def test_rates_add_up_to_the_bytes_moved(self, ends):
        job = ends.client.start(f"exec {CTL} top --json --interval 0.3")
        (idle,) = json.loads(job.readline())["connections"]
        assert idle["bytes_sent_per_second"] == 0
        write(ends.client)
        total, moved, row = ends.client.connection("client")["bytes_sent"], 0, idle
        while row["bytes_sent"] < total:
            sample = json.loads(job.readline())
            (row,) = sample["connections"]
            moved += row["bytes_sent_per_second"] * sample["interval"]
        job.kill()
        assert round(moved) == row["bytes_sent"] - idle["bytes_sent"] >= 2 * MIB

    def test_top_as_text(self, ends):
        text = ends.client.run(f"{CTL} top --interval 0.1 --count 2").stdout
        assert text.count("connections: 1, sent: 0B/s") == 2
        assert "\x1b" not in text
        job = ends.server.start(f"exec {CTL} top --interval 0.3")
        job.expect(r"^CLIENT +CALLS/s +SENT/s +RCVD/s +P50 +P99 +OLDEST TIME GOES TO")
        write(ends.client)
        job.expect(r"^192\.0\.2\.2 +\d+ +\S+ +[\d.]+[KMG] +[\d.]+[um]?s +[\d.]+[um]?s .*reads \d+%")
        job.kill()

    def test_top_redraws_a_terminal_and_fits_it(self, ends):
        command = f"stty cols 60 rows 24; {CTL} top --interval 0.1 --count 1"
        text = ends.client.run(f"script -qec '{command}' /dev/null").stdout
        _, screen = text.split("\x1b[H\x1b[J")
        assert "\n/mnt/nfs " in screen
        assert max(map(len, screen.splitlines())) <= 60

    def test_closed_pipe_ends_top_quietly(self, ends):
        job = ends.client.run(f"{{ {CTL} top --interval 0.1; echo status $? >&2; }} | head -n 1")
        assert job.stderr == "status 0\n"

    def test_other_users_see_their_mounts_and_nothing_of_a_server(self, ends):
        found = report(ends.client, "status /mnt/nfs", prefix=NOBODY)
        (row,), (mount,) = found["connections"], found["mounts"]
        assert (mount["point"], mount["state"], mount["ids"]) == (
            "/mnt/nfs",
            "connected",
            [row["id"]],
        )
        assert report(ends.client, "top -i 0.1 -n 1", prefix=NOBODY)["mounts"][0]["points"] == [
            "/mnt/nfs"
        ]
        found = report(ends.server, "status", prefix=NOBODY)
        assert found["restricted"]
        assert not any(found[key] for key in ("connections", "listeners", "clients", "departures"))


def test_c_module_at_both_ends(pair):
    pair.configure(client="c", server="c")
    assert assert_healthy(pair, "server")["module"]["result"] == "warning"
    found = report(pair.client, "status", 1)
    assert (found["module"]["implementation"], found["error"]["cause"]) == ("c", "c-module")


def test_doctor_follows_a_host_being_set_up(pair):
    client = pair.client
    assert client.loaded() is None
    assert causes(client, "server") == ["no-module", "no-device"]
    assert "modprobe rpcrdma" in diagnosis(client, "server", "no-module")["fix"]
    assert report(client, "status", 1)["error"]["cause"] == "no-module"
    client.load("rust")
    assert "rdma link add" in diagnosis(client, "server", "no-device")["fix"]
    client.add_device("rxe", "eth1")
    assert "DOWN" in client.read("/sys/class/infiniband/rxe1/ports/1/state")
    assert "ip link set eth1 up" in diagnosis(client, "server", "port-down")["fix"]

    text = client.run(f"{CTL} doctor", check=False).stdout
    assert re.search(r"^failed +port +port rxe1/1 \(eth1\) is down.*\n.*\n\nFix: ", text, re.M), (
        text
    )
    client.add_device()
    # Another test may have made this guest a server.
    alone = """unshare -m sh -ec 'mount -t tmpfs none /var/lib/nfs; exec "$@"' sh"""
    assert client.run(f"{alone} {CTL} doctor").stdout.endswith("No problem found.\n")


@pytest.mark.shares
class Doctor:
    """Each test leaves the two ends healthy for the next."""

    provider: str
    tcp_only: str
    no_device: str

    @pytest.fixture
    def ends(self, pair):
        return pair.once(lambda: pair.configure(provider=self.provider))

    @pytest.mark.parametrize("target", ["server", "192.0.2.1", "2001:db8::1"])
    def test_healthy(self, ends, target):
        assert ends.server.loaded() == "rust"
        assert f"through {self.provider}0/1" in assert_healthy(ends, target)["route"]["message"]

    def test_healthy_server_checks_itself(self, ends):
        checks = report(ends.server, "doctor")["checks"][4:7]
        assert [(check["check"], check["result"]) for check in checks] == [
            (name, "ok") for name in ("listener", "threads", "mountd")
        ]
        assert f"RDMA on port {PORT}" in checks[0]["message"]

    def test_route_without_a_device(self, ends):
        # Nobody answers ARP on eth1, and a dummy interface needs no answer.
        do = """ip -batch - <<END
            link set eth1 up
            address add 198.51.100.2/24 dev eth1
            link add plain0 up type dummy
            address add 203.0.113.2/24 dev plain0\nEND"""
        undo = "ip link delete plain0; ip address flush eth1; ip link set eth1 down"
        with changed(ends.client, do, undo):
            for target, interface in (("198.51.100.1", "eth1"), ("203.0.113.1", "plain0")):
                problem = diagnosis(ends.client, target, "route-no-device")
                assert f" on {interface}," in problem["message"]

    def test_wrong_port(self, ends):
        assert "rdma 20048" not in ends.server.nfsd.listeners()
        assert f"port={PORT}" in diagnosis(ends.client, "server --port 20048", "wrong-port")["fix"]

    def test_unreachable_host(self, ends):
        assert "192.0.2.77" in diagnosis(ends.client, "192.0.2.77", "host-unreachable")["message"]

    def test_server_on_tcp_only(self, ends):
        server = ends.server
        server.nfsd.stop()
        try:
            diagnosis(ends.client, "server", "server-no-nfs")
            server.write("/proc/fs/nfsd/portlist", "tcp 2049\n")
            server.write("/proc/fs/nfsd/threads", "2\n")
            assert set(server.nfsd.listeners()) == {"tcp 2049"}
            diagnosis(ends.client, "server", self.tcp_only)
            # The advice must work.
            server.run(re.findall("`(.*?)`", diagnosis(server, "", "server-tcp-only")["fix"])[0])
            assert_healthy(ends, "server")
        finally:
            server.nfsd.stop()
            server.nfsd.start()

    def test_server_without_a_device(self, ends):
        server = ends.server
        server.remove_device()
        try:
            assert f"rdma {PORT}" in server.nfsd.listeners()
            diagnosis(ends.client, "server", self.no_device)
            diagnosis(server, "", "no-device")
        finally:
            server.add_device(self.provider)


class TestDoctorOnSiw(Doctor):
    provider = "siw"
    tcp_only = no_device = "server-tcp-only-or-no-device"

    def test_source_port_that_tcp_holds_is_no_fault(self, ends):
        """rdma_cm never picks a port twice running, so of two it takes them in turn.

        librdmacm uses up a turn as it starts. So doctor runs once after each port's.
        """
        client, ports = ends.client, "/proc/sys/net/ipv4/ip_local_port_range"
        holder = client.start(f"exec python3 -u <<END\n{HOLD_PORTS}END")
        holder.readline()
        undo, doctor = f"echo {client.read(ports).strip()} >{ports}", f"{CTL} --json doctor server"
        connect, tries = probe(client, "iw_cm_connect"), []
        for latest in (3000, 3001):
            with changed(client, f"echo {latest} {latest} >{ports}", undo):
                client.run(doctor, check=False)
            with (
                changed(client, f"echo 3000 3001 >{ports}", undo),
                tracing(client, {connect: ""}, stacks=False) as connects,
            ):
                checks = json.loads(client.run(doctor, check=False).stdout)["checks"]
            assert ("call", "ok") in [(check["check"], check["result"]) for check in checks], checks
            tries.append(len(connects))
        holder.kill()
        assert sorted(tries) == [1, 2]


class TestDoctorOnRxe(Doctor):
    provider = "rxe"
    tcp_only, no_device = "server-tcp-only", "server-no-device"

    def test_vlan_has_its_parents_device(self, ends):
        do = """ip link add link eth0 name eth0.7 up type vlan id 7
            ip address add 198.51.100.{}/24 dev eth0.7"""
        with (
            changed(ends.server, do.format(1), "ip link delete eth0.7"),
            changed(ends.client, do.format(2), "ip link delete eth0.7"),
        ):
            route = assert_healthy(ends, "198.51.100.1")["route"]
        assert "on eth0.7, through rxe0/1" in route["message"]

    def test_route_through_a_port_without_carrier(self, ends):
        do = """ip link add dark0 up type dummy
            ip address add 203.0.113.2/24 dev dark0
            rdma link add rxedark type rxe netdev dark0
            ip link set dark0 carrier off"""
        with changed(ends.client, do, "rdma link delete rxedark; ip link delete dark0"):
            state = "/sys/class/infiniband/rxedark/ports/1/state"
            ends.client.wait_until(lambda: "DOWN" in ends.client.read(state), "the port to go down")
            assert "rxedark/1" in diagnosis(ends.client, "203.0.113.1", "port-down")["message"]

    def test_no_route_and_no_such_name(self, ends):
        diagnosis(ends.client, "203.0.113.1", "no-route")
        diagnosis(ends.client, "nowhere.invalid", "unknown-host")

    def test_missing_user_space_is_not_blamed_on_the_path(self, ends):
        rule = "/etc/modprobe.d/no-ucm.conf"
        do = f"""mkdir -p /etc/modprobe.d; echo 'install rdma_ucm /bin/false' >{rule}
            [ ! -d /sys/module/rdma_ucm ] || rmmod rdma_ucm"""
        with changed(ends.client, do, f"rm {rule}"):
            assert "rdma_ucm" in diagnosis(ends.client, "server", "no-user-access", 3)["fix"]
        hidden = """unshare -m sh -ec 'mount -t tmpfs none /etc/libibverbs.d; exec "$@"' sh"""
        assert "rxe0" in diagnosis(ends.client, "server", "no-provider", 3, hidden)["message"]
