# SPDX-License-Identifier: GPL-2.0
"""rpcrdmactl selftest on good mounts, on bad ones, and on folders that will not do."""

import json
import re
import shlex
import signal

import pytest

from harness import EXPORT
from harness.ctl import CTL, NOBODY

SELFTEST = f"{CTL} selftest"
STAGES = ["region", "buffered", "direct", "names", "parallel", "reread"]
# The sizes follow the mount's, so this makes for a short run.
SMALL = "rsize=65536,wsize=32768"
# The seconds that one run may take, on a busy machine that emulates its guests.
RUN = 180


def selftest(guest, arguments, status=0, prefix=""):
    job = guest.run(f"{prefix} {SELFTEST} --json {arguments}", RUN, check=False)
    assert job.status == status, job
    return json.loads(job.stdout)


def stages(found):
    return {stage["stage"]: stage["message"] for stage in found["stages"]}


def causes(found):
    return [problem["cause"] for problem in found["problems"]]


def leftovers(pair):
    return pair.server.run(f"find {EXPORT} -name 'rpcrdma-selftest-*'").stdout.splitlines()


class Paused:
    """A selftest that was stopped as it began a stage."""

    def __init__(self, guest, arguments, stage):
        # Stopping it from within the guest takes far less time than a stage does.
        self.job = guest.start(f"""rm -f /run/progress; mkfifo /run/progress
            {{ grep -qx 'selftest: {stage}'; kill -STOP $$; echo paused; }} </run/progress &
            exec {SELFTEST} {arguments} 2>/run/progress""")
        self.job.expect("^paused\n")
        self._skip = len(self.job.stdout)

    def resume(self, status):
        self.job.kill(signal.SIGCONT)
        assert self.job.wait(RUN, check=False).status == status, self.job
        return self.job.stdout[self._skip :]


@pytest.mark.shares
class TestOneServer:
    """Mounts of NFSv3 and NFSv4.2, which have separate connections."""

    @pytest.fixture
    def mounts(self, pair):
        def set_up():
            pair.configure()
            pair.client.sysctl("rdma_region_pages", 30)
            for direction in ("read", "write"):
                pair.client.sysctl(f"rdma_max_inline_{direction}", 3072)
            return (
                pair.mount("3", SMALL, path="/mnt/v3"),
                pair.mount("4.2", "rsize=131072,wsize=65536,nconnect=2", path="/mnt/v4"),
            )

        yield pair.once(set_up)
        assert leftovers(pair) == []

    def test_v3_passes_as_text_and_breaks_nothing(self, pair, mounts):
        mount, folder = mounts[0], shlex.quote(f"{mounts[0]}/a b\n\x1b[2J")
        before, links = mount.xprt(), mount.operation("READLINK").calls
        job = pair.client.run(f"mkdir {folder}; {SELFTEST} {folder}; rmdir {folder}", RUN)
        assert job.stderr.splitlines() == [f"selftest: {stage}" for stage in STAGES]
        assert re.search(r"\n\nPASSED: .* every byte exact\.\n\Z", job.stdout)
        release = pair.client.read("/proc/sys/kernel/osrelease").strip()
        for line in (
            f"kernel      {release} ",
            r"folder      /mnt/v3/a b\n\u{1b}[2J",
            "adapter     device=rxe0 port=1 fabric=RoCE state=ACTIVE ",
            "thresholds  inline=[3072] page=4096 rsize=65536 wsize=32768",
        ):
            assert f"\n{line}" in job.stdout
        assert " inline_send=3072 inline_receive=3072 " in job.stdout
        moved = mount.xprt().since(before)
        assert moved.connects == 0
        assert min(moved.read_chunks, moved.write_chunks, moved.reply_chunks) > 0
        assert mount.operation("READLINK").calls - links == 6

    def test_v4_passes_and_the_flag_breaks_only_its_connections(self, pair, mounts):
        def connects():
            return [xprt.connects for mount in mounts for xprt in mount.xprts()]

        (other, first, second), read = connects(), mounts[1].operation("READ").bytes_received
        found = selftest(pair.client, f"--break-connection {mounts[1]}")
        pair.client.run(f"stat -f {mounts[0]}")
        assert connects() == [other, first + 1, second + 1]
        assert (found["result"], found["problems"]) == ("ok", [])
        assert list(stages(found)) == [*STAGES[:-1], "break", "reread"]
        assert stages(found)["break"].startswith("2 of 2 connections came back")
        assert stages(found)["names"].startswith("6 symbolic links")
        assert found["thresholds"]["region"] == 30 * 4096
        assert len(found["connections"]) == 2
        verified = sum(stage["bytes_verified"] for stage in found["stages"])
        assert mounts[1].operation("READ").bytes_received - read > verified > 2 << 20

    def test_wrong_bytes_fail(self, pair, mounts):
        run = Paused(pair.client, mounts[0], "direct")
        # Two pages change places, as a wrong page list would have it.
        pair.server.run(f"""cd {EXPORT}/rpcrdma-selftest-*; cp buffered /run/good
            dd if=/run/good of=buffered bs=4096 skip=100 seek=101 count=1 conv=notrunc
            dd if=/run/good of=buffered bs=4096 skip=101 seek=100 count=1 conv=notrunc""")
        text = run.resume(1)
        wrong = re.search(r'\n\nFAILED: a direct read .* "buffered" .* from offset (\d+) ', text)
        assert wrong and int(wrong[1]) // 4096 == 100, text
        assert "PASSED" not in text and "ok reread" not in text

    @pytest.mark.slow
    def test_unasked_reconnect_fails(self, pair, mounts):
        run = Paused(pair.client, f"--json {mounts[0]}", "direct")
        device = pair.client.run(f"mountpoint -d {mounts[0]}").stdout.strip()
        pair.client.run(
            f"cd /sys/fs/nfs/{device}/nfs_client/switch/xprt-*-rdma\n"
            f"echo {pair.server.address} >dstaddr"
        )
        found = json.loads(run.resume(1))
        assert (found["result"], causes(found)) == ("failed", ["reconnected"])
        assert list(stages(found)) == STAGES

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
    def test_signal_cleans_up(self, pair, mounts, number):
        run = Paused(pair.client, f"--json {mounts[1]}", "buffered")
        assert len(leftovers(pair)) == 1
        run.job.kill(number)
        found = json.loads(run.resume(128 + number))
        assert (found["result"], causes(found)) == ("unknown", ["interrupted"])

    def test_folders_that_will_not_do(self, pair, mounts):
        client, mount = pair.client, mounts[0]
        tcp = pair.mount("4.0", "proto=tcp", path="/mnt/tcp")
        six = pair.mount("3", path="/mnt/six", ipv6=True)
        client.run(f"""touch {mount}/file; mkdir -m 755 {mount}/roots /mnt/ro
            mount --bind -o ro {mount} /mnt/ro""")
        for arguments, prefix, cause, words in (
            (f"{mount}/absent", "", "no-folder", "does not exist"),
            (f"{mount}/file", "", "not-a-folder", "is not a folder"),
            ("/run", "", "not-nfs", "of type tmpfs"),
            (tcp, "", "not-rdma", "NFS over TCP, not RDMA"),
            ("/mnt/ro", "", "read-only", "mounted read-only"),
            (f"{mount}/roots", NOBODY, "not-permitted", "permission denied"),
            (f"--break-connection {mount}", NOBODY, "cannot-break", "only root"),
            (f"--break-connection {six}", "", "cannot-break", "only for an IPv4 server"),
        ):
            error = selftest(client, arguments, 3, prefix)["error"]
            assert error["cause"] == cause and words in error["message"], error
        job = client.run(f"{SELFTEST} '/no\x1bwhere'", check=False)
        assert (job.status, job.stdout) == (3, "")
        assert job.stderr == "rpcrdmactl: /no\\u{1b}where does not exist\n"
        client.run(f"umount /mnt/ro {tcp} {six}; rmdir /mnt/ro")

    def test_no_space(self, pair, mounts):
        pair.server.run(f"mount -o remount,size=1M {EXPORT}")
        try:
            error = selftest(pair.client, mounts[0], 3)["error"]
            assert error["cause"] == "no-space" and "has 1.0M free" in error["message"], error

            pair.server.run(f"mount -o remount,size=16M {EXPORT}")
            run = Paused(pair.client, f"--json {mounts[0]}", "buffered")
            pair.server.run(f"cat /dev/zero >{EXPORT}/filler", check=False)
            assert causes(json.loads(run.resume(3))) == ["no-space"]
        finally:
            pair.server.run(f"rm -f {EXPORT}/filler; mount -o remount,size=75% {EXPORT}")


@pytest.mark.slow
def test_silent_server_gets_a_report(pair):
    mount = pair.configure().mount("3", SMALL)
    run = Paused(pair.client, f"--json --timeout 3 {mount}", "direct")
    pair.server.nfsd.stall()
    run.job.kill(signal.SIGCONT)
    found = json.loads(run.job.expect(r"^\{.*\n")[0])
    pair.server.nfsd.resume()
    assert run.job.wait(check=False).status == 1
    assert causes(found) == ["stalled", "left-behind"]
    (folder,) = leftovers(pair)
    assert folder.removeprefix(EXPORT) in found["problems"][1]["message"]


@pytest.mark.slow
def test_default_sizes_on_a_terminal(pair):
    mount = pair.configure(provider="siw").mount("4.2")
    command = f"stty cols 30 rows 24; {SELFTEST} --break-connection {mount} >/run/report"
    shown = pair.client.run(f"script -qec '{command}' /dev/null", RUN).stdout
    assert re.search(r"\r[ \d]\d% direct: ", shown) and "\n" not in shown
    assert max(map(len, shown.split("\r"))) < 30
    assert re.search(r"\r +\r\Z", shown)
    text = pair.client.read("/run/report")
    assert "rsize=1048576 wsize=1048576\n" in text and "\nPASSED: " in text
    assert leftovers(pair) == []


@pytest.mark.slow
def test_any_user_over_ipv6(pair):
    mount = pair.configure().mount("4.2", SMALL, ipv6=True)
    pair.client.run(f"mkdir -m 777 {mount}/open")
    found = selftest(pair.client, f"{mount}/open", prefix=NOBODY)
    assert (len(found["connections"]), found["thresholds"]["inline"]) == (1, [5120])
    (row,) = selftest(pair.client, mount)["connections"]
    assert row["peer"].startswith(f"[{pair.server.address6}]")


@pytest.mark.slow
def test_c_module_is_named(pair):
    mount = pair.configure(client="c").mount("4.2", SMALL)
    text = pair.client.run(f"{SELFTEST} --break-connection {mount}", RUN).stdout
    assert re.search(r"\nPASSED: .*\nNote: the C module carries this mount", text), text
    assert "\nadapter     device=rxe0 " in text
    assert mount.xprt().connects == 2
