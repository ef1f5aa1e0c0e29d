# SPDX-License-Identifier: GPL-2.0
"""A guest as an RDMA host: its network, soft adapters and rpcrdma module."""

import shlex
from collections.abc import Sequence

from .agent import GuestError, Job
from .boards import X86_64
from .kernel import Kernel
from .machine import Machine
from .nfs import Mount, Nfsd

RUST_VERSION_SUFFIX = "-rust"
KMEMLEAK = "/sys/kernel/debug/kmemleak"
TRACING = "/sys/kernel/tracing"
MOUNT_TRACING = f"[ -e {TRACING}/trace ] || mount -t tracefs tracefs {TRACING}"
# In big-packet mode virtio_net has no page pool. rxe frees packets with interrupts off, which a
# page pool warns of.
NIC = "virtio-net-pci,mrg_rxbuf=off,host_mtu=9000"

SET_UP = """
echo {name} >/proc/sys/kernel/hostname
echo 7 >/proc/sys/kernel/printk
printf '127.0.0.1 localhost\\n::1 localhost\\n' >/etc/hosts
printf '%s server\\n%s client\\n' 192.0.2.1 192.0.2.2 2001:db8::1 2001:db8::2 >>/etc/hosts
printf 'passwd: files\\ngroup: files\\nhosts: files\\nservices: files\\nprotocols: files\\n' \
    >/etc/nsswitch.conf
: >/etc/resolv.conf
ln -sfn {modules} /lib/modules
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
[ ! -e {kmemleak} ] || echo scan=off >{kmemleak}
{make_eth0}
for module in rdma_rxe rdma_cm nfsv3 nfsv4; do
    [ -d /sys/module/$module ] || modprobe $module || [ -e {kmemleak} ]
done
ip -batch - <<END
link set lo up
link set eth0 mtu 9000 up
address add {address}/24 dev eth0
address add {address6}/64 dev eth0 nodad
END
{retranslate}
for cpu in /sys/devices/system/cpu/cpu[1-9]*; do
    [ ! -e "$cpu" ] || echo 1 >"$cpu/online"
done
"""

# A transport lets go of the module a moment after its last user has gone.
UNLOAD = """
while [ -d /sys/module/rpcrdma ]; do
    read -r users </sys/module/rpcrdma/refcnt
    if [ "$users" = 0 ]; then rmmod rpcrdma; else sleep 0.05; fi
done
"""

Connection = dict[str, int | str]


class Guest(Machine):
    """Host number `number` of 192.0.2.0/24 and 2001:db8::/64, on eth0.

    `links` are QEMU netdevs for eth0, eth1 and so on. With none, eth0 is a dummy.
    """

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        number: int = 1,
        *,
        links: Sequence[str] = (),
        cpus: int = 2,
        icount: bool = False,
    ) -> None:
        args = []
        for index, link in enumerate(links):
            mac = f"52:54:00:00:{index:02x}:{number:02x}"
            args += ["-netdev", f"{link},id=link{index}"]
            args += [
                "-device",
                f"{NIC},id=nic{index},netdev=link{index},mac={mac},romfile=",
            ]
        super().__init__(kernel, name, cpus=cpus, icount=icount, qemu_args=args)
        self.address = f"192.0.2.{number}"
        self.address6 = f"2001:db8::{number}"
        self._wired = bool(links)

    def power_on(self) -> None:
        #: `rust` or `c`: what modprobe finds.
        self.module = "c"
        #: The soft adapter on eth0, such as rxe0.
        self.device = ""
        self.nfsd = Nfsd(self)
        self._deferred: list[str] = []
        modules = self.kernel.module_tree("c")
        retranslate = self.kernel.output / "emulation/retranslate.ko"
        super().power_on()
        self._booting = self.start(
            SET_UP.format(
                name=self.name,
                modules=modules,
                kmemleak=KMEMLEAK,
                make_eth0="[ -e /sys/class/net/eth0 ] || modprobe virtio_net"
                if self._wired
                else "ip link add eth0 type dummy",
                address=self.address,
                address6=self.address6,
                retranslate=f"insmod {retranslate}" if self.kernel.board is X86_64 else "",
            )
        )

    def wait_for_boot(self) -> None:
        try:
            self._booting.wait(300)
        except GuestError as error:
            raise GuestError(f"{error}\n{self.console.text()[-5000:]}") from None

    def boot(self) -> None:
        """Boots afresh, pulling the plug first if need be."""
        self.power_off()
        self.power_on()
        self.wait_for_boot()

    def install(self, module: str) -> None:
        """Makes `rust` or `c` the module that modprobe and autoloading find."""
        if module != self.module:
            self.run(f"ln -sfn {self.kernel.module_tree(module)} /lib/modules")
            self.module = module

    def load(self, module: str | None = None) -> None:
        """Loads the module with modprobe, and checks that it is the one meant."""
        self.install(module or self.module)
        self.run("modprobe rpcrdma")
        if self.loaded() != self.module:
            raise GuestError(f"{self.name} loaded {self.loaded()}, not {self.module}")
        if self.module == "rust":
            self._write_gdb_script()

    def _write_gdb_script(self) -> None:
        """For `make gdb`, which must know where the module has landed."""
        text = self.read("/sys/module/rpcrdma/sections/.text").strip()
        lines = [
            f"file {self.kernel.folder}/build/vmlinux" if self.kernel.debug else "",
            f"set architecture {self.kernel.board.gdb_architecture}",
            f"add-symbol-file {self.kernel.output}/rpcrdma.ko {text}",
            f"target remote {self.debugger}",
        ]
        self.debugger.with_suffix(".gdb").write_text("\n".join(lines))

    def loaded(self) -> str | None:
        """Which rpcrdma is in the kernel: `rust`, `c` or None."""
        try:
            version = self.read("/sys/module/rpcrdma/version").strip()
        except FileNotFoundError:
            return "c" if self.exists("/sys/module/rpcrdma") else None
        return "rust" if version.endswith(RUST_VERSION_SUFFIX) else version

    def unload(self, timeout: float = 60) -> None:
        self.run(UNLOAD, timeout)

    def add_device(self, provider: str = "rxe", netdev: str = "eth0", name: str = "") -> str:
        """Makes a soft adapter, `rxe` or `siw`, named like rxe0 for eth0."""
        name = name or provider + netdev.removeprefix("eth")
        self.run(f"rdma link add {name} type {provider} netdev {netdev}")
        if netdev == "eth0":
            self.device = name
        return name

    def add_bond(self, address: str, mode: str) -> None:
        """Puts an address and an adapter on a bond of eth1 and eth2."""
        self.defer(
            "rdma link delete rxebond; ip link delete bond0\n"
            "ip link set eth1 down; ip link set eth2 down"
        )
        self.run(
            f"""[ -d /sys/module/bonding ] || modprobe bonding max_bonds=0
            ip -batch - <<END
            link add bond0 type bond miimon 100 mode {mode}
            link set eth1 master bond0
            link set eth2 master bond0
            link set bond0 mtu 9000 up
            address add {address}/24 dev bond0\nEND"""
        )
        self.add_device("rxe", "bond0", "rxebond")

    def remove_device(self, name: str = "", timeout: float = 60) -> None:
        self.run(f"rdma link delete {name or self.device}", timeout)

    def revive_manager(self, name: str, netdev: str) -> None:
        """Replaces an rxe that can no longer send connection management messages.

        If one is on its way out just as the port goes down or changes its GIDs, rxe fails the
        management QP for good, where an adapter would fail only that message.
        """
        if "type GSI state ERR" in self.run(f"rdma resource show qp link {name}").stdout:
            self.remove_device(name)
            self.add_device("rxe", netdev, name)

    def sysctl(self, name: str, value: int | None = None) -> int:
        """Sets, if given a value, and reads a file under /proc/sys/sunrpc."""
        path = f"/proc/sys/sunrpc/{name}"
        if value is not None:
            self.write(path, value)
        return int(self.read(path))

    def status(self, name: str) -> list[Connection]:
        """The lines of one of the Rust module's status files, with numbers as integers."""
        rows: list[Connection] = []
        for line in self.read(f"/proc/fs/rpcrdma/{name}").splitlines():
            fields = (field.split("=", 1) for field in shlex.split(line))
            rows.append({key: int(value) if value.isdigit() else value for key, value in fields})
        return rows

    def connections(self, role: str | None = None) -> list[Connection]:
        return [row for row in self.status("connections") if role in (None, row["role"])]

    def connection(self, role: str) -> Connection:
        """The only status line with that role."""
        rows = self.connections(role)
        if len(rows) != 1:
            raise GuestError(f"{self.name} should have one {role} line, but has {rows}")
        return rows[0]

    def mount(
        self,
        server: "Guest",
        version: str = "4.2",
        options: str = "",
        *,
        path: str = "/mnt/nfs",
        ipv6: bool = False,
        address: str = "",
        timeout: float = 60,
    ) -> Mount:
        """Mounts the server's export over RDMA, unless `options` has a `proto=`."""
        mount = Mount(self, path)
        address = address or (server.address6 if ipv6 else server.address)
        self.run(mount.command(address, version, options), timeout)
        return mount

    def trace(self, event: str) -> Job:
        """Starts a job that prints each hit of a tracepoint, such as `sunrpc/svc_defer`."""
        switch = f"{TRACING}/events/{event}/enable"
        self.run(f"{MOUNT_TRACING}; : >{TRACING}/trace; echo 1 >{switch}")
        self.defer(f"echo 0 >{switch}")
        return self.start(f"exec cat {TRACING}/trace_pipe")

    def defer(self, command: str) -> None:
        """Has `command` run when the test ends, before unmounting; last in, first out."""
        self._deferred.append(command)

    def undo(self) -> None:
        """Kills the jobs that still run, and runs the deferred commands."""
        jobs: list[Job] = list(self.agent.jobs.values())
        for job in jobs:
            job.kill()
        while self._deferred:
            self.run(self._deferred.pop())
        for job in jobs:
            job.wait(check=False)

    def unmount_all(self) -> None:
        self.run("umount -a -i -t nfs,nfs4")

    def remove_devices(self) -> None:
        self.run(
            'for path in /sys/class/infiniband/*; do\n[ ! -e "$path" ] || '
            'rdma link delete "${path##*/}"\ndone'
        )
        self.device = ""

    def scan_for_leaks(self) -> Job:
        """Starts kmemleak, whose report is the job's output.

        It reports an object once that is five seconds old and unchanged between two scans.
        """
        return self.start(f"echo scan >{KMEMLEAK}; sleep 5; echo scan >{KMEMLEAK}; cat {KMEMLEAK}")
