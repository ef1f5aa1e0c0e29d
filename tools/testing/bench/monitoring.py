# SPDX-License-Identifier: GPL-2.0
"""What watching a server costs when it has a thousand clients."""

import statistics
from collections.abc import Iterator

from harness import Kernel, Mount, Pair
from harness.ctl import CTL

from .footprint import NCONNECT
from .jobs import Row

CLIENTS = 1000
#: On one adapter. A connection names its address by one byte.
ADDRESSES = 15 * NCONNECT
COMMANDS = ["metrics", "status", "check"]


def add_clients(pair: Pair) -> None:
    """One guest plays them all, since each of its connections comes from another address."""
    client, server = pair.client, pair.server
    # The adapter on eth0 would claim the addresses of the interfaces above it.
    client.remove_device()
    client.run("modprobe macvlan; sysctl net.ipv4.conf.all.arp_ignore=1")
    for first in range(0, CLIENTS, NCONNECT):
        adapter, host = divmod(first, ADDRESSES)
        link, gateway = f"many{adapter}", f"192.0.2.{10 + adapter}"
        if host == 0:
            client.run(f"ip link add {link} up link eth0 type macvlan")
            client.run(f"ip address add {gateway}/32 dev {link}")
            client.add_device("rxe", link)
            server.run(f"ip route add 10.2.{adapter}.0/24 via {gateway}")
        address, mount = f"192.0.2.{100 + first // NCONNECT}", Mount(client, f"/mnt/{first}")
        server.run(f"ip address add {address}/24 dev eth0")
        sources = [f"10.2.{adapter}.{host + 1 + n}" for n in range(min(NCONNECT, CLIENTS - first))]
        lines = "".join(f"address add {source}/32 dev {link}\n" for source in sources)
        client.run(f"ip -batch - <<END\n{lines}END")
        routes = [f"ip route replace {address} dev {link} src {source}" for source in sources]
        client.run(f"{routes[0]}; {mount.command(address, '3', f'nconnect={len(sources)},noacl')}")
        # The mount's own calls have connected some transports. From here on they take turns.
        mount.disconnect(alone=True)
        client.run("\n".join(f"{route}; stat -f {mount}" for route in routes), 300)


def at_scale(kernel: Kernel) -> Iterator[Row]:
    """The median of five runs, by the guest's clock."""
    pair = Pair(kernel)
    for guest in pair.guests:
        guest.qemu_args += ["-m", "2048"]
    with pair:
        pair.configure(nfsd=False)
        pair.client.sysctl("rdma_slot_table_entries", 4)
        pair.server.sysctl("svc_rdma/max_requests", 4)
        pair.server.nfsd.start()
        add_clients(pair)
        total, *clients = pair.server.status("clients")
        for command in COMMANDS:
            timed = f"bash -c 'TIMEFORMAT=%R; time {CTL} {command}'"
            runs = [pair.server.run(timed) for _ in range(5)]
            yield {
                "command": command,
                "clients": len(clients),
                "connections": total["connections"],
                "lines": sum(line[:1] != "#" for line in runs[0].stdout.splitlines()),
                "milliseconds": 1000 * statistics.median(float(run.stderr) for run in runs),
            }
