# SPDX-License-Identifier: GPL-2.0
"""nfsd and NFS mounts in a guest."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .agent import GuestError, Job
from .machine import Machine
from .programs import load

EXPORT = "/export"
PORT = 20049

START_DAEMONS = f"""
[ -d /sys/module/nfsd ] || modprobe nfsd
mkdir -p {EXPORT} /run/rpc_pipefs /run/rpcbind /var/lib/nfs/nfsdcld
mount -t tmpfs -o size=75% export {EXPORT}
mount -t tmpfs cld /var/lib/nfs/nfsdcld
mount -t nfsd nfsd /proc/fs/nfsd
mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
rpcbind
nfsdcld
exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 '*:{EXPORT}'
rpc.mountd --foreground >/dev/null 2>&1 </dev/null &
echo $! >/run/mountd.pid
until rpcinfo -t 127.0.0.1 mountd 3 >/dev/null 2>&1; do sleep 0.1; done
"""

# tmpfs cannot be frozen.
MOUNT_DISK = f"""
[ -d /sys/module/loop ] || modprobe loop
[ -d /sys/fs/ext4 ] || modprobe ext4
truncate -s 256M /dev/disk.image
mkfs.ext4 -q -O ^has_journal,^metadata_csum /dev/disk.image
mount -o loop /dev/disk.image {EXPORT}
exportfs -f
"""


class Nfsd:
    """A guest's NFS server. It exports a tmpfs, /export, to anyone."""

    def __init__(self, guest: Machine) -> None:
        self._guest = guest
        self._prepared = False
        self._has_disk = False

    def prepare(self, block_size: int = 1 << 20, lease: int = 90) -> None:
        """Does everything but add listeners and start threads."""
        if not self._prepared:
            self._guest.run(START_DAEMONS, 120)
            self._prepared = True
        settings = {"max_block_size": block_size, "nfsv4leasetime": lease, "nfsv4gracetime": 10}
        for name, value in settings.items():
            self._guest.write(f"/proc/fs/nfsd/{name}", f"{value}\n")

    def start(
        self, *, threads: int = 8, block_size: int = 1 << 20, lease: int = 90, grace: bool = False
    ) -> None:
        """Listens on RDMA and TCP. With `grace`, clients get up to 10 s to reclaim state."""
        self.prepare(block_size, lease)
        self._guest.run(f"rpc.nfsd --rdma={PORT} {threads}")
        if f"rdma {PORT}" not in self.listeners():
            raise GuestError(f"nfsd does not listen on RDMA: {self.listeners()}")
        if not grace:
            self.end_grace()

    def end_grace(self) -> None:
        self._guest.write("/proc/fs/lockd/nlm_end_grace", "Y\n")
        path = "/proc/fs/nfsd/v4_end_grace"
        if self._guest.read(path) != "Y\n":
            self._guest.write(path, "Y\n")
            self._guest.wait_until(lambda: self._guest.read(path) == "Y\n", "the end of grace")

    def stop(self, timeout: float = 60) -> None:
        if self._prepared:
            self._guest.write("/proc/fs/nfsd/threads", "0\n", timeout)

    def restart(self) -> None:
        self.stop()
        self.start(grace=True)

    def listeners(self) -> list[str]:
        return self._guest.read("/proc/fs/nfsd/portlist").splitlines()

    def empty_export(self) -> None:
        if self._has_disk:
            self._guest.run(f"exportfs -f; umount {EXPORT}; rm /dev/disk.image")
            self._has_disk = False
        if self._prepared:
            self._guest.run(f"find {EXPORT} -mindepth 1 -delete")

    def use_disk(self) -> None:
        """Exports an ext4 file system until the test ends. Call it before any client mounts."""
        self._guest.run(MOUNT_DISK)
        self._has_disk = True

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Makes each nfsd thread that would change the disk wait, as if it had stalled."""
        self._guest.run(f"fsfreeze -f {EXPORT}")
        try:
            yield
        finally:
            self._guest.run(f"fsfreeze -u {EXPORT}")

    @contextlib.contextmanager
    def slow_disk(self) -> Iterator[None]:
        """Makes each change to the disk take up to a third of a second, and no processor time."""
        cycle = f"fsfreeze -f {EXPORT}; sleep 0.3; fsfreeze -u {EXPORT}"
        self._guest.write("/run/slow", "")
        job = self._guest.start(f"while [ -e /run/slow ]; do {cycle}; echo; done")
        try:
            job.readline()
            yield
        finally:
            self._guest.run("rm /run/slow")
            job.wait()

    def wait_for_frozen_threads(self, count: int) -> None:
        def are_waiting() -> bool:
            return self._guest.run("ps -C nfsd -o wchan:40=").stdout.count("percpu_rwsem") >= count

        self._guest.wait_until(are_waiting, f"{count} nfsd threads to wait for the disk", 50)

    def client_state(self, name: str) -> str:
        """The file `info` or `states` of all NFSv4 clients."""
        return self._guest.run(f"cat /proc/fs/nfsd/clients/*/{name}").stdout

    def wait_for_backchannel(self) -> None:
        self._guest.wait_until(
            lambda: "callback state: UP" in self.client_state("info"), "a backchannel"
        )

    def stall(self) -> None:
        """Makes calls hang, acknowledged but unanswered, by stopping mountd."""
        self._guest.run("read -r pid </run/mountd.pid; kill -STOP $pid; exportfs -f")

    def resume(self) -> None:
        if self._prepared:
            self._guest.run("read -r pid </run/mountd.pid; kill -CONT $pid")

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        self.stall()
        try:
            yield
        finally:
            self.resume()


class Xprt(NamedTuple):
    """The 27 numbers of an `xprt: rdma` line in mountstats."""

    port: int
    binds: int
    connects: int
    connect_time: int
    idle_time: int
    sends: int
    receives: int
    bad_xids: int
    in_flight_sum: int
    backlog_sum: int
    read_chunks: int
    write_chunks: int
    reply_chunks: int
    rdma_bytes_requested: int
    rdma_bytes_replied: int
    pullup_bytes: int
    fixup_bytes: int
    hardway_bytes: int
    failed_marshals: int
    bad_replies: int
    nomsg_calls: int
    regions_recycled: int
    regions_orphaned: int
    regions_allocated: int
    local_invalidates: int
    empty_send_queue: int
    reply_waits: int

    def since(self, earlier: "Xprt") -> "Xprt":
        return Xprt(*(now - then for now, then in zip(self, earlier, strict=True)))


class Operation(NamedTuple):
    """One line of the per-operation statistics in mountstats."""

    calls: int
    transmissions: int
    timeouts: int
    bytes_sent: int
    bytes_received: int
    queue_ms: int
    rtt_ms: int
    execute_ms: int
    errors: int


class Mount:
    """An NFS mount. It formats as its path."""

    def __init__(self, guest: Machine, path: str = "/mnt/nfs") -> None:
        self.guest = guest
        self.path = path

    def __str__(self) -> str:
        return self.path

    def command(self, address: str, version: str = "4.2", options: str = "") -> str:
        """The shell command that makes this mount."""
        six = "6" if ":" in address else ""
        host = f"[{address}]" if six else address
        words = [f"vers={version}"]
        if not re.search(r"(^|,)proto=", options):
            words += [f"proto=rdma{six}", f"port={PORT}"]
        if version == "3":
            words += ["nolock", f"mountproto=tcp{six}"]
        if options:
            words.append(options)
        source = f"{host}:{EXPORT if version == '3' else '/'}"
        return f"mkdir -p {self.path}; mount.nfs '{source}' {self.path} -o {','.join(words)}"

    def unmount(self, timeout: float = 60) -> None:
        self.guest.run(f"umount -i {self.path}", timeout)

    def disconnect(self, *, alone: bool = False) -> None:
        """Drops the guest's connections through sysfs, or with `alone` only this mount's."""
        own = f"/sys/fs/nfs/$(mountpoint -d {self})/nfs_client/switch"
        switches = own if alone else "/sys/kernel/sunrpc/xprt-switches/*"
        self.guest.run(
            f"for file in {switches}/xprt-*-rdma/dstaddr; do\n"
            'read -r address <"$file"; echo "$address" >"$file"\ndone'
        )

    def reconnect(self) -> None:
        """Drops the connections, and waits for a new one."""
        before = sum(xprt.connects for xprt in self.xprts())
        self.disconnect()

        def connected_again() -> bool:
            self.guest.run(f"stat -f {self.path}")
            return sum(xprt.connects for xprt in self.xprts()) > before

        self.guest.wait_until(connected_again, "a new connection")

    def open_then(self, command: str) -> Job:
        """Opens `file` as descriptor 3. The job runs `command` when it is sent a line."""
        job = self.guest.start(f"exec 3<>{self}/file; echo open; read -r _\n{command}")
        job.expect("open")
        return job

    def prepare_write(self, size: int) -> Job:
        """A direct write of zeroes, with no call left to be made before its WRITEs."""
        return self.open_then(f"exec dd if=/dev/zero bs={size} count=1 oflag=direct >&3")

    @contextlib.contextmanager
    def busy(self, operation: str, size: int, depth: int) -> Iterator[None]:
        """Keeps `depth` direct reads or writes of `file` under way, which must exist."""
        job = self.guest.start(load("timed", operation, size, depth, 1 << 20, f"{self}/file"))
        try:
            before = self.operation(operation.upper()).calls
            self.guest.wait_until(
                lambda: self.operation(operation.upper()).calls > before, "the load to begin"
            )
            yield
            if not job.running:
                raise GuestError(f"the load ended too soon: {job}")
        finally:
            job.kill()
            job.wait(check=False)

    def statfs(self, count: int) -> Job:
        """Starts so many calls at once. The job's output is a line for each: `ok`, or an errno."""
        return start_statfs(self.guest, count, [self])

    def stats(self) -> str:
        """This mount's part of /proc/self/mountstats."""
        for part in re.split(r"^device ", self.guest.read("/proc/self/mountstats"), flags=re.M):
            if f" mounted on {self.path} with fstype nfs" in part:
                return part
        raise GuestError(f"{self.path} is not mounted")

    def xprts(self) -> list[Xprt]:
        lines = re.findall(r"^\txprt:\trdma (.*)$", self.stats(), re.M)
        return [Xprt(*map(int, line.split())) for line in lines]

    def xprt(self) -> Xprt:
        """The counters of the mount's only transport."""
        (only,) = self.xprts()
        return only

    def operation(self, name: str) -> Operation:
        """The counters of an operation, such as READ."""
        (line,) = re.findall(rf"^\s+{name}: (.*)$", self.stats(), re.M)
        return Operation(*map(int, line.split()))


def start_statfs(guest: Machine, count: int, mounts: Iterable[Mount]) -> Job:
    return guest.start(load("statfs", count, *mounts))
