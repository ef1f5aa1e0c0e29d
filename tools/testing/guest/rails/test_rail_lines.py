# SPDX-License-Identifier: GPL-2.0
"""/proc/fs/rpcrdma/rails, /etc/rpcrdma/rails, and the command that changes both."""

import errno

import pytest

from harness import CHECKOUT
from harness.ctl import CTL, NOBODY, report
from outages.rails import RAILS, add_second_wire, wait_for_spread

FILE = "/etc/rpcrdma/rails"


def keep_no_file(guest):
    guest.run("mkdir -p /etc/rpcrdma")
    guest.defer("rm -r /etc/rpcrdma")


@pytest.mark.debug
def test_lines_are_read_back_and_a_bad_write_changes_nothing(pair):
    guest = pair.client
    guest.load("rust")
    guest.write(RAILS, "#\r\n\r\n192.0.2.9 2001:DB8::9\nTRUST 192.0.2.1,198.51.100.1 standby\r\n")
    lines = "192.0.2.1 198.51.100.1 standby trust\n192.0.2.9 2001:db8::9\n"
    assert guest.read(RAILS) == lines

    servers = "".join(f"10.0.{n}.1\n" for n in range(255))
    for text, error, why in [
        ("10.0.0.1\n10.0.0.2 \x1b[2J\n", errno.EINVAL, r'line 2: "\x1b[2J" is not an IP address'),
        (b"10.0.0.1 \xff\n", errno.EINVAL, "what was written is not text"),
        ("remove 192.0.2.9\nremove 10.0.0.1\n", errno.ENOENT, "line 2: 10.0.0.1 has no line"),
        (servers, errno.ENOSPC, "line 255: at most 256 servers"),
        (servers[:1024], errno.EINVAL, "a long write must end with a newline"),
        ("\n" * 40000, errno.EMSGSIZE, None),
    ]:
        with pytest.raises(OSError) as refusal:
            guest.write(RAILS, text)
        assert (refusal.value.errno, guest.read(RAILS)) == (error, lines)
        assert why is None or f"rpcrdma: rails are unchanged: {why}" in guest.log()

    for prefix in (NOBODY, "setpriv --bounding-set=-net_admin"):
        assert guest.run(f"{prefix} sh -c 'echo 10.0.0.1 >{RAILS}'", check=False).status
    # A later namespace may get the same number.
    for _ in range(3):
        own = guest.run(f"unshare -n sh -ec 'cat {RAILS}; echo 10.0.0.1 >{RAILS}; cat {RAILS}'")
        assert own.stdout == "10.0.0.1\n"
    guest.write(RAILS, "remove 192.0.2.9")
    assert guest.read(RAILS) == "192.0.2.1 198.51.100.1 standby trust\n"


def test_command_changes_the_module_and_the_file(pair):
    guest = pair.client
    keep_no_file(guest)
    guest.add_device()
    found = report(guest, "rails set 192.0.2.1-2 from all")
    assert (found["lines"], found["saved"]) == (None, ["192.0.2.1-2 from all"])
    assert report(guest, "rails apply", 1)["error"]["cause"] == "no-module"
    guest.load("rust")
    pool = "192.0.2.1 from 192.0.2.2 192.0.2.2 from 192.0.2.2"
    assert report(guest, "rails check")["lines"] == [pool]
    assert guest.read(RAILS) == ""
    report(guest, "rails set --temporary 192.0.2.7")
    assert report(guest, "rails apply")["lines"] == [pool]

    report(guest, "rails set server 198.51.100.1 standby")
    state = ("192.0.2.1 198.51.100.1 standby\n", "server 198.51.100.1 standby\n")
    assert (guest.read(RAILS), guest.read(FILE)) == state
    assert report(guest, "rails set server 198.51.100", 1)["error"]["cause"] == "bad-line"
    assert report(guest, "rails remove 192.0.2.7", 1)["error"]["cause"] == "no-such-rail"
    assert report(guest, "rails remove server", 3, NOBODY)["error"]["cause"] == "not-permitted"
    assert (guest.read(RAILS), guest.read(FILE)) == state

    guest.write(FILE, "192.0.2.8\r\n\r\n192.0.2.9 from\r\n")
    assert f"{FILE}, line 3: " in guest.run(f"{CTL} rails apply", check=False).stderr
    assert guest.read(RAILS) == state[0]
    guest.write(FILE, state[1])
    assert report(guest, "rails remove 192.0.2.1")["lines"] == []
    assert guest.read(FILE) == ""


@pytest.mark.slow
def test_file_holds_for_the_mount_that_loads_the_module(pair):
    client = pair.client
    keep_no_file(client)
    rule, tool = "/etc/modprobe.d/zz-rpcrdma.conf", "/usr/sbin/rpcrdmactl"
    client.run(f"mkdir -p /etc/modprobe.d; cp {CHECKOUT}/packaging/fallback.conf {rule}")
    client.run(f"ln -s {CTL} {tool}")
    client.defer(f"rm {rule} {tool}")
    pair.configure()
    add_second_wire(pair)
    client.unload()

    client.write(FILE, "192.0.2.1 198.51.100\n")
    client.load()
    assert f"rpcrdmactl: {FILE}, line 1: " in client.log()
    client.unload()

    # Between equal rails, the first connection may move to the one that this host has drawn.
    client.write(FILE, "server, 198.51.100.1 from all standby  # the second wire\r\n")
    mount = pair.mount("3", "nconnect=2")
    mount.statfs(8).wait()
    assert client.read(RAILS) == "192.0.2.1 198.51.100.1 from 198.51.100.2 standby\n"
    wait_for_spread(client, {"192.0.2.1": 2})
    assert [row["connects"] for row in client.connections("client")] == [1, 1]
