# SPDX-License-Identifier: GPL-2.0
"""A client and a server, set up for one test after another without rebooting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self, cast

from .agent import GuestError
from .guest import Guest
from .kernel import Kernel
from .nfs import Mount

#: eth0 carries the tests. eth1 and eth2 are cabled to their namesakes, and left down.
LINKS = 3


class Pair:
    """Two guests, or with `single` one that mounts itself.

    `icount` gives each guest one processor, on which a busy nanosecond is one instruction.
    `c_only` loads the C module wherever ours is asked for, to check a test itself.
    `server_kernel` gives the server another kernel than the client's.
    """

    def __init__(
        self,
        kernel: Kernel,
        *,
        single: bool = False,
        icount: bool = False,
        cpus: int = 2,
        c_only: bool = False,
        server_kernel: Kernel | None = None,
    ) -> None:
        self.kernel = kernel
        self.c_only = c_only
        self._forget_set_up()
        if single:
            self.server = self.client = Guest(kernel, "guest", cpus=cpus, icount=icount)
            self.guests = [self.server]
        else:
            cables = [
                f"stream,addr.type=unix,addr.path={kernel.scratch}/link{index}"
                for index in range(LINKS)
            ]
            self.server, self.client = (
                Guest(
                    its_kernel,
                    name,
                    number,
                    links=[f"{c},{end}" for c in cables],
                    cpus=cpus,
                    icount=icount,
                )
                for its_kernel, name, number, end in (
                    (server_kernel or kernel, "server", 1, "server=on"),
                    (kernel, "client", 2, "reconnect-ms=200"),
                )
            )
            self.guests = [self.server, self.client]

    def _forget_set_up(self) -> None:
        self._set_up: list[object] = []
        #: What `reset` does first, and what it does last. Pulling the plug cancels both.
        self.before_reset, self.after_reset = ExitStack(), ExitStack()

    def once[T](self, set_up: Callable[[], T]) -> T:
        """Calls `set_up` unless that was done since the last reset, and gives its result."""
        self._set_up = self._set_up or [set_up()]
        return cast(T, self._set_up[0])

    def __enter__(self) -> Self:
        self.boot()
        return self

    def __exit__(self, *_: object) -> None:
        self.power_off()

    def each(self, action: Callable[[Guest], object]) -> None:
        """Does something to both guests at once."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(action, self.guests))

    def boot(self) -> None:
        """Starts the consoles anew, and boots both guests unless both are up."""
        for guest in self.guests:
            guest.console.forget()
        if not all(guest.alive for guest in self.guests):
            self.power_off()
            for guest in self.guests:
                guest.power_on()
            self.each(Guest.wait_for_boot)

    def power_off(self) -> None:
        self._forget_set_up()
        for guest in self.guests:
            guest.power_off()

    def configure(
        self, client: str = "rust", server: str = "rust", provider: str = "rxe", nfsd: bool = True
    ) -> Self:
        """From a reset state, adds the adapters, loads the modules and starts nfsd."""
        if self.c_only:
            client = server = "c"

        def prepare(guest: Guest) -> None:
            guest.add_device(provider)
            guest.load(server if guest is self.server else client)
            if nfsd and guest is self.server:
                guest.nfsd.start()

        self.each(prepare)
        return self

    def mount(
        self, version: str = "4.2", options: str = "", *, path: str = "/mnt/nfs", ipv6: bool = False
    ) -> Mount:
        return self.client.mount(self.server, version, options, path=path, ipv6=ipv6)

    def reset(self) -> None:
        """Unmounts, stops nfsd, unloads the module, and removes every adapter.

        Raises if that fails or a kernel reported a bug. The guests are then off.
        """
        try:
            self.before_reset.close()
            self.each(lambda guest: guest.nfsd.resume())
            self.each(Guest.undo)
            self.each(Guest.unmount_all)
            if self.client is not self.server:
                self.client.nfsd.stop()
                self.client.unload()
            self.server.nfsd.stop()
            self.server.unload()
            self.each(lambda guest: guest.nfsd.empty_export())
            self.each(Guest.remove_devices)
            self.after_reset.close()
            self.check_consoles()
            self._forget_set_up()
        except Exception:
            self.dump_blocked_tasks()
            self.power_off()
            raise

    def check_consoles(self) -> None:
        self.each(Guest.check_console)

    def check_leaks(self) -> None:
        """Asks kmemleak, which only the debug kernel has. Call it after `reset`."""
        for job in [guest.scan_for_leaks() for guest in self.guests]:
            if job.wait(300).stdout:
                raise GuestError(f"kmemleak reported, on {job}")

    def dump_blocked_tasks(self) -> None:
        for guest in self.guests:
            try:
                if guest.alive:
                    guest.write("/proc/sysrq-trigger", "w", timeout=10)
                    guest.log()
            except GuestError:
                continue
