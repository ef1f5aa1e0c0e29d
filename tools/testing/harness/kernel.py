# SPDX-License-Identifier: GPL-2.0
"""A lab kernel, and the files that a guest needs to boot it."""

import lzma
import shutil
import subprocess
import tempfile
import threading
from functools import cached_property
from pathlib import Path

from .agent import GuestError
from .boards import ARM64, X86_64
from .programs import CHECKOUT

CACHE = Path("/cache")
ROOT_MODULES = ["9pnet_virtio", "9p", "overlay"]
#: The kernels that any guest test runs on. Those for arm64 have tests of their own.
FLAVOURS = ["stock", "debug", "stable", "stable-debug"]


class Kernel:
    """One of those that lab/kernel prepares."""

    def __init__(self, flavour: str = "stock") -> None:
        self.flavour = flavour
        self.debug = flavour.endswith("debug")
        self.is_stable = flavour.startswith("stable")
        self.board = ARM64 if flavour.startswith("arm64") else X86_64
        self.folder = (CACHE / flavour).resolve()
        if not (self.folder / "done").exists():
            raise GuestError(f"no {flavour} kernel: run tools/testing/lab/kernel {flavour}")
        self.image = self.folder / "vmlinuz"
        self.release = (self.folder / "modules").resolve().name
        #: Where make leaves what it builds for this kernel.
        self.output = CHECKOUT / "build" / flavour
        #: Every deadline is multiplied by this.
        self.patience = 4 if self.debug else 1
        #: Guests see this folder too, read-only.
        self.scratch = Path(tempfile.mkdtemp(prefix=f"{flavour}-"))
        self._trees: dict[str, Path] = {}
        self._making_tree = threading.Lock()

    def exports(self, symbol: str) -> bool:
        return f"\t{symbol}\t" in (self.folder / "build/Module.symvers").read_text()

    @property
    def rw_suffix(self) -> str:
        """`_bvec` if `rdma_rw` has such functions. Without them it takes scatterlists."""
        return "_bvec" if self.exports("rdma_rw_ctx_init_bvec") else ""

    def strip(self, module: Path, copy: Path) -> None:
        strip = f"{self.board.machine}-linux-gnu-strip"
        subprocess.run([strip, "-g", "-o", copy, module], check=True)

    def _unpack(self, names: list[str]) -> list[Path]:
        """The modules that `names` need, in load order, uncompressed to spare the guests."""
        listing = subprocess.run(
            ["modprobe", "-d", self.folder, "-S", self.release, "-qaD", *names],
            capture_output=True,
            text=True,
            check=False,
        ).stdout
        lines = (line.split() for line in listing.splitlines())
        unpacked = []
        for packed in dict.fromkeys(Path(line[1]) for line in lines if line[0] == "insmod"):
            plain = self.folder / "unpacked" / packed.name.removesuffix(".xz")
            if not plain.exists():
                plain.parent.mkdir(exist_ok=True)
                data = packed.read_bytes()
                partial = plain.with_suffix(f".{self.scratch.name}")
                partial.write_bytes(lzma.decompress(data) if packed.suffix == ".xz" else data)
                partial.rename(plain)
            unpacked.append(plain)
        return unpacked

    @cached_property
    def initramfs(self) -> Path:
        folder = self.scratch / "initramfs"
        folder.mkdir()
        shutil.copy(Path(next(iter(self.board.shares.values())), "usr/bin/busybox"), folder)
        shutil.copy(Path(__file__).with_name("init"), folder)
        for index, module in enumerate(self._unpack(ROOT_MODULES)):
            shutil.copy(module, folder / f"{index:02}-{module.name}")
        archive = folder.with_suffix(".cpio")
        subprocess.run(
            ["cpio", "--quiet", "-o", "-H", "newc", "-O", archive],
            input="\n".join(path.name for path in folder.iterdir()).encode(),
            cwd=folder,
            check=True,
        )
        return archive

    def module_tree(self, module: str) -> Path:
        """A /lib/modules with the kernel's rpcrdma and, for `rust`, ours under updates/."""
        with self._making_tree:
            return self._module_tree(module)

    def _module_tree(self, module: str) -> Path:
        if module not in self._trees:
            base = self.scratch / module
            tree = base / "lib/modules" / self.release
            (tree / "kernel").mkdir(parents=True, exist_ok=True)
            if module == "rust":
                ours = self.output / "rpcrdma.ko"
                if not ours.exists():
                    raise GuestError(f"{ours} has not been built")
                (tree / "updates").mkdir()
                self.strip(ours, tree / "updates" / ours.name)
            lines = Path(__file__).with_name("modules").read_text().splitlines()
            names = [name for line in lines if not line.startswith("#") for name in line.split()]
            for path in self._unpack(names):
                (tree / "kernel" / path.name).symlink_to(path)
            for name in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
                (tree / name).touch()
            subprocess.run(["depmod", "-b", base, self.release], check=True)
            self._trees[module] = tree.parent
        return self._trees[module]
