# SPDX-License-Identifier: GPL-2.0
"""A sick adapter costs a connection, and nothing else."""

import errno
import re
import time

import pytest

from harness.fault import Traits
from outages.allocations import Allocations
from outages.chaos import CONNECT_VERBS, IO_VERBS, QP_EVENTS
from outages.scenarios import FOR_EVER

SERVER = r"192\.0\.2\.1:20049"


@pytest.mark.debug_only
def test_adapter_is_reset_while_allocations_fail(rig):
    work = rig.run(rig.start().pair.mount("4.2"))
    for host in rig.hosts.values():
        allocations = Allocations(host.guest)
        with allocations.failing(50):
            host.kill()
            host.remove_device()
            host.add_device()
            host.guest.wait_until(lambda a=allocations: a.failures() >= 3, "allocations to fail")
        work.progress()
    work.finish()


def test_each_qp_and_cq_event_replaces_the_connection(rig):
    work = rig.run(rig.start().pair.mount("3"))
    for host in rig.hosts.values():
        for event in QP_EVENTS:
            connects = rig.connects()
            host.break_connections(event)
            work.progress()
            assert rig.connects() > connects, event
    work.finish()


def test_fatal_event_alone_releases_the_adapter(rig):
    """The driver's reset waits for that, and its posts need not have failed yet."""
    rig.start().pair.mount("3")
    for host in rig.hosts.values():
        rig.pair.client.run("touch /mnt/nfs/file")
        assert host.live()
        host.event("device_fatal")
        host.guest.wait_until(lambda host=host: not host.live(), "its QP, CQ and PD to go")
        assert host.lines("(?i:fatal)")


def test_port_may_be_down_for_two_seconds_and_no_longer(rig):
    work = rig.run(rig.start().pair.mount("3"))
    for host in rig.hosts.values():
        host.event("port_error")
        host.event("port_active")
        assert host.count("events") == 2
    # The module must not act on those when their time has run out.
    time.sleep(2.5)
    work.progress()
    assert rig.connects() == 1

    rig.client.event("port_error")
    rig.pair.client.wait_for_log(rf"lost connection to {SERVER} on rxe0: the port is down$")
    rig.client.event("port_active")
    work.progress()
    work.finish()
    assert rig.connects() == 2


def test_failed_completion_names_its_request_status_and_vendor_error(rig):
    mount = rig.start().pair.mount("3")
    rig.server.fail("send_completion")
    writer = mount.prepare_write(65536)
    writer.send("\n")
    writer.wait()
    ending = "(transport retries exceeded); RDMA Read, status 12, vendor error 0x81"
    assert rig.server.lines(re.escape(ending))
    listeners = rig.pair.server.connections("listener")
    assert any(row["last_error"].endswith(ending) for row in listeners)

    rig.client.fail("recv_completion")
    rig.pair.client.run(f"stat -f {mount}")
    ending = "(local length error); Receive, status 1, vendor error 0x0"
    assert rig.client.lines(re.escape(ending))
    assert rig.pair.client.connection("client")["last_error"].endswith(ending)


@pytest.mark.parametrize("provider", ["rxe", "siw"])
@pytest.mark.sampled(2)
def test_no_failed_verb_reaches_the_application(rig, provider):
    work = rig.run(rig.start(provider).pair.mount("3"))
    for side, host in rig.hosts.items():
        registers = side == "client" or provider == "siw"
        for verb in IO_VERBS + ("map_mr",) * registers:
            host.fail(verb, skip=2)
            host.wait_for(f"failed_{verb}")
            work.progress()
        for verb in CONNECT_VERBS + ("alloc_mr",) * registers:
            host.fail(verb, error=errno.EINVAL)
            host.break_connections()
            host.wait_for(f"failed_{verb}")
            work.progress()
    work.finish()


def test_receives_are_posted_before_the_first_call(rig):
    """Each reconnect runs out of memory at a different point of filling the receive queue."""
    work = rig.run(rig.start("siw").pair.mount("4.2"), "small")
    for number, skip in enumerate((0, 1, 2, 3, 5, 8, 13, 21), 1):
        rig.client.kill(event=False)
        rig.client.fail("post_recv", skip=skip, error=errno.ENOMEM)
        rig.client.revive()
        rig.client.wait_for("failed_post_recv", number)
        work.progress()
    work.finish()
    assert rig.client.count("sends_without_receive") == 0


@pytest.mark.parametrize("mounted", [True, False], ids=["reconnect", "first-connect"])
def test_device_is_removed_during_a_connect_to_a_silent_peer(rig, mounted):
    client = rig.start().pair.client
    client.sysctl("rdma_connect_timeout_ms", 60_000)
    if mounted:
        rig.pair.mount("3")
    with rig.server.deaf("udp dport 4791"):
        connects = rig.connects()
        if mounted:
            rig.client.break_connections()
            job = client.start("exec stat -f /mnt/nfs")
        else:
            job = client.start(
                "mkdir -p /mnt/nfs; exec mount.nfs 192.0.2.1:/ /mnt/nfs -o vers=4.2,rdma,retry=0"
            )
        rig.client.wait_for("qps_created", connects + 1)
        assert client.connection("client")["state"] == "connecting"
        rig.client.remove_device()
        rig.client.check_released()
        job.kill()
        job.wait(check=False)
        if mounted:
            client.run("umount -f -i -c /mnt/nfs")
        client.unload()


def test_device_without_frwr_is_named(rig):
    rig.client.set_traits(Traits(hide_frwr=True))
    client = rig.start().pair.client
    job = client.run(
        "mkdir -p /mnt/nfs; mount.nfs 192.0.2.1:/ /mnt/nfs -o vers=4.2,rdma,retry=0", check=False
    )
    assert job.status != 0
    assert rig.client.lines(f"cannot connect to {SERVER} on rxe0: .*FRWR")


def test_log_tells_of_the_loss_the_failed_connect_and_the_recovery(rig):
    work = rig.run(rig.start().pair.mount("3"))
    assert not rig.client.lines("lost|cannot") and not rig.server.lines("lost|cannot")
    rig.client.fail("create_qp", times=FOR_EVER)
    rig.client.event("device_fatal")
    reason = "creating a queue pair failed with EIO"
    rig.pair.client.wait_for_log(rf"rpcrdma: cannot connect to {SERVER} on rxe0: {reason}$")
    rig.client.heal()
    work.progress()
    work.finish()

    (lost,) = rig.client.lines("lost connection")
    assert re.fullmatch(
        rf"lost connection to {SERVER} on rxe0: the device reported a fatal error", lost
    )
    (back,) = rig.client.lines("reconnected")
    assert re.fullmatch(rf"reconnected to {SERVER} on rxe0 after [1-9]\d* ms", back)

    rig.server.break_connections()
    reason = r"the device reported an error on the connection \(QP fatal error\)"
    rig.pair.server.wait_for_log(rf"rpcrdma: lost client 192\.0\.2\.2:\d+ on rxe0: {reason}$")
