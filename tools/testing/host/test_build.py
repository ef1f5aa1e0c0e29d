# SPDX-License-Identifier: GPL-2.0
"""Building the module against a kernel tree, as a user without the lab does."""

import shutil
import subprocess

import pytest

from harness import CHECKOUT

TREE = "/cache/stock/build"


@pytest.fixture
def checkout(tmp_path):
    ignore = shutil.ignore_patterns(".git", "build", "*.ko")
    return shutil.copytree(CHECKOUT, tmp_path / "checkout", ignore=ignore)


def make(checkout, *args):
    return subprocess.run(
        ["make", *args], cwd=checkout, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def modinfo(module, field):
    return subprocess.check_output(["modinfo", "-F", field, module], text=True).split()


@pytest.mark.parametrize("way", ["kdir", "kbuild"])
def test_module_builds(checkout, way):
    args = [f"KDIR={TREE}"] if way == "kdir" else ["-C", TREE, f"M={checkout}"]
    result = make(checkout, "-j2", *args)
    assert result.returncode == 0, result.stdout
    module = checkout / "rpcrdma.ko"
    assert modinfo(module, "name") == ["rpcrdma"]
    assert modinfo(module, "version")[0].endswith("-rust")
    assert {"xprtrdma", "svcrdma", "rpcrdma6"} <= set(modinfo(module, "alias"))


# Variables on make's command line override those of the tree's Makefile and configuration.
@pytest.mark.quick
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["CONFIG_RUST="], "CONFIG_RUST"),
        (["PATCHLEVEL=2", "KERNELRELEASE=7.2.0"], "Linux 7.3"),
        (["PATCHLEVEL=30", "KERNELRELEASE=7.30.0"], "Linux 7.3"),
        (["VERSION=6", "KERNELRELEASE=6.3.0"], "Linux 7.3"),
    ],
    ids=["no-rust", "7.2", "7.30", "6.3"],
)
def test_unfit_kernel_is_refused(checkout, overrides, cause):
    result = make(checkout, f"KDIR={TREE}", *overrides)
    assert result.returncode != 0
    assert cause in result.stdout
    assert not list(checkout.rglob("*.o"))


@pytest.mark.quick
def test_missing_tree_is_named(checkout, tmp_path):
    result = make(checkout, f"KDIR={tmp_path}/nowhere")
    assert result.returncode != 0
    assert f"{tmp_path}/nowhere is not a prepared kernel tree" in result.stdout
