# SPDX-License-Identifier: GPL-2.0
"""The harness itself, against the kernel's C module."""

import os

import pytest

from harness import DeadlineError, GuestError


@pytest.mark.parametrize("provider", ["rxe", "siw"])
def test_c_module_carries_a_file(pair, provider):
    mount = pair.configure("c", "c", provider).mount()
    data = os.urandom(300_000)
    pair.client.write(f"{mount}/file", data)
    assert pair.server.read_bytes("/export/file") == data
    assert mount.xprt().read_chunks > 0


@pytest.mark.debug
def test_guests_have_two_processors(pair):
    assert [guest.run("nproc").stdout for guest in pair.guests] == ["2\n", "2\n"]


@pytest.mark.slow
def test_patching_running_code_is_survived(pair):
    """QEMU loses the race when this machine interrupts it, so the other guest is kept busy."""
    guest = pair.client
    emulated = "kvm" not in guest.qemu_args

    def repairs():
        return int(guest.read("/sys/module/retranslate/parameters/repairs"))

    def patch():
        race = guest.kernel.output / "emulation/patch_race.ko"
        guest.run(f"taskset 1 insmod {race} flips=5000; rmmod patch_race")
        return (repairs() > before) == emulated

    pair.server.start("while :; do sleep 0.001; done")
    before = repairs()
    guest.wait_until(patch, "a stale translation", 300)


def test_failures_are_noticed(pair):
    guest = pair.client
    with pytest.raises(GuestError, match="exit status 3"):
        guest.run("exit 3")
    with pytest.raises(DeadlineError):
        guest.run("sleep 100", timeout=0.2)
    guest.write("/dev/kmsg", "<4>WARNING: a drill\n")
    with pytest.raises(GuestError, match="a drill"):
        pair.check_consoles()
    guest.console.allow("a drill")
