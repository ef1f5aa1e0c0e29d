# SPDX-License-Identifier: GPL-2.0
"""Mounts NFS over RDMA in a QEMU guest, then gives a tour or a shell."""

import argparse
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from harness import FLAVOURS, PORT, Guest, GuestError, Kernel, Mount, Pair
from harness.ctl import CTL
from harness.fault import Faults
from outages.rails import RAILS, add_second_wire, spread, wait_for_spread

STATUS = "/proc/fs/rpcrdma/connections"
MOUNT = "/mnt/nfs"


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(guest: Guest, command: str) -> None:
    """Runs a command as if typed."""
    print(f"{guest.name}# {command}", flush=True)
    output = guest.run(command, 180).stdout
    for line in output.splitlines():
        print(textwrap.fill(line, 100, subsequent_indent="    "), flush=True)


def compare(guest: Guest, command: str) -> None:
    show(guest, command)
    print("(identical)", flush=True)


def show_log(guest: Guest) -> None:
    print("".join(f"{line}\n" for line in guest.log().splitlines() if "rpcrdma: " in line), end="")


def set_up(guest: Guest) -> None:
    say(f"Booting Linux {guest.kernel.release} in QEMU. This machine's kernel is not touched.")
    guest.boot()
    guest.install("rust")
    say("Loading the module, and making a soft RoCE adapter")
    show(guest, "modprobe rpcrdma; cat /sys/module/rpcrdma/version")
    if guest.loaded() != "rust":
        raise GuestError("modprobe loaded the C module")
    show(guest, "rdma link add rxe0 type rxe netdev eth0")


def serve_and_mount(guest: Guest) -> None:
    say("Serving /export over RDMA, and mounting it from the same guest")
    guest.nfsd.prepare()
    show(guest, f"rpc.nfsd --rdma={PORT} 8")
    guest.nfsd.end_grace()
    guest.run(f"mkdir -p {MOUNT}")
    show(guest, f"mount -t nfs -o rdma,port={PORT} {guest.address}:/ {MOUNT}")


def move_files(guest: Guest) -> None:
    say("Writing a file, then comparing it on the server and through the mount")
    guest.run("head -c 16M /dev/urandom >/root/original")
    show(guest, f"cp /root/original {MOUNT}/copy")
    compare(guest, "cmp /root/original /export/copy")
    compare(guest, f"dd if={MOUNT}/copy iflag=direct bs=1M status=none | cmp - /root/original")

    say("What was negotiated and moved")
    show(guest, f"cat {STATUS}")
    line = guest.connection("client")
    print(
        f"\nMessages of up to {line['inline_send']} bytes go inline. The client sent "
        f"{int(line['bytes_sent']) >> 20} MiB and received {int(line['bytes_received']) >> 20} MiB"
        f"\nin {line['sends']} calls, with {line['registrations']} memory registrations. "
        f"The server's replies ended {line['remote_invalidates']} of them."
    )


def break_adapter(guest: Guest, faults: Faults) -> None:
    say("Killing the adapter in the middle of a copy, and then letting it recover")
    mount = Mount(guest, MOUNT)
    guest.check_console()
    guest.console.forget()
    before = mount.xprt()
    command = f"dd if=/root/original of={MOUNT}/survivor oflag=direct bs=16k status=none"
    print(f"guest# {command} &", flush=True)
    copy = guest.start(command)
    guest.wait_until(lambda: mount.xprt().since(before).read_chunks > 50, "the copy to start")
    faults.kill("rxe0")
    guest.wait_for_log("rpcrdma: cannot connect")
    if not copy.running:
        raise GuestError(f"the copy did not wait for the adapter: {copy}")
    faults.revive("rxe0")
    copy.wait(180)
    show_log(guest)
    compare(guest, "cmp /root/original /export/survivor")


def pull_cable(pair: Pair) -> None:
    say("Two guests with two cables between them, and a mount that uses both")
    pair.boot()
    client = pair.configure().client
    kept, pulled = add_second_wire(pair)
    show(client, f"echo {kept.server} {pulled.server} >{RAILS}")
    client.run(f"mkdir -p {MOUNT}; head -c 16M /dev/urandom >/root/original")
    show(client, f"mount -t nfs -o rdma,port={PORT},nconnect=2 {kept.server}:/ {MOUNT}")
    command = f"dd if=/root/original of={MOUNT}/copy oflag=direct bs=16k status=none"
    print(f"client# {command} &", flush=True)
    copy = client.start(command)
    wait_for_spread(client, {kept.server: 1, pulled.server: 1})

    say("Pulling the second cable in the middle of the copy")
    for guest in pair.guests:
        guest.monitor(f"set_link nic{pulled.number} off")
    if not copy.running:
        raise GuestError(f"the copy was over too soon: {copy}")
    copy.wait(180)
    if spread(client) != {kept.server: 2}:
        raise GuestError(f"the connections did not move: {client.connections()}")
    show_log(client)
    show(client, "cat /proc/fs/rpcrdma/rail_states")
    compare(client, f"dd if={MOUNT}/copy iflag=direct bs=1M status=none | cmp - /root/original")
    pair.check_consoles()


def open_shell(guest: Guest, terminal: Path) -> None:
    say(f"A shell in the guest. Try: ls {MOUNT}; rpcrdmactl status. Leave with exit.")
    guest.run(f"ln -s {CTL} /usr/sbin; rpcrdmactl completion bash >/root/.bashrc")
    columns, rows = shutil.get_terminal_size()
    shell = guest.start(
        f"exec 3<>/dev/hvc0; stty cols {columns} rows {rows} <&3; echo open; cd {MOUNT}\n"
        "TERM=xterm exec bash -i <&3 >&3 2>&3"
    )
    shell.expect("open")
    ours = "STDIO,raw,echo=0" if sys.stdin.isatty() else "STDIO,ignoreeof"
    with subprocess.Popen(["socat", ours, f"UNIX-CONNECT:{terminal}"]) as relay:
        try:
            shell.wait(timeout=1e8, check=False)
            guest.log()
        finally:
            relay.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=FLAVOURS, default="stable")
    parser.add_argument("--shell", action="store_true")
    args = parser.parse_args()

    kernel = Kernel(args.kernel)
    guest, pair = Pair(kernel, single=True).client, Pair(kernel)
    terminal = guest.kernel.scratch / "terminal"
    guest.qemu_args += ["-chardev", f"socket,id=terminal,path={terminal},server=on,wait=off"]
    guest.qemu_args += ["-device", "virtconsole,chardev=terminal"]
    try:
        set_up(guest)
        if args.shell:
            serve_and_mount(guest)
            open_shell(guest, terminal)
        else:
            faults = Faults(guest).load()
            serve_and_mount(guest)
            move_files(guest)
            break_adapter(guest, faults)
            guest.check_console()
            guest.power_off()
            pull_cable(pair)
            say("Done. `make shell` opens a shell in a guest like the first.")
    except GuestError as error:
        console = pair.client.console.text() or guest.console.text()
        sys.exit(f"{console[-5000:]}\ndemo: {error}")
    finally:
        pair.power_off()
        guest.power_off()


if __name__ == "__main__":
    main()
