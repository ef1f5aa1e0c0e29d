# SPDX-License-Identifier: GPL-2.0
"""A Debian machine to install on: the lab's root and cache under private overlays."""

import shutil
import subprocess
from pathlib import Path

from harness import CHECKOUT

RELEASE = Path("/cache/linux/release").read_text().strip()
MODULES = f"/lib/modules/{RELEASE}"
C_MODULE = "kernel/net/sunrpc/xprtrdma/rpcrdma.ko.xz"
#: The layer with Debian's headers and source package.
DEBIAN = Path(f"/cache/debian-{RELEASE}")
#: Where commands start. The checkout itself is out of their reach.
CLONE = "/root/rpcrdma"

ENTER = """
cd "$1"
mount -t overlay -o "lowerdir=$2:/,upperdir=root,workdir=root.work" overlay merged
mount -t overlay -o lowerdir=/cache,upperdir=cache,workdir=cache.work overlay merged/cache
mount --rbind /dev merged/dev
mount -t proc proc merged/proc
exec chroot merged env -i -C "$3" PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 \
    CARGO_HOME=/cache/cargo CARGO_NET_OFFLINE=true bash -euo pipefail -c "$4"
"""

PUBLISH = f"""
git init -q
git add -A
git -c user.name=test -c user.email=test@example.org commit -qm 'The working tree'
git clone -q file://$PWD {CLONE}
"""


class System:
    """What commands change is kept in `folder`, and lasts from one to the next."""

    def __init__(self, folder: Path) -> None:
        if not DEBIAN.exists():
            raise FileNotFoundError(f"{DEBIAN} is missing: run make debian-headers")
        self._folder = folder
        for name in ("root", "root.work", "cache", "cache.work", "merged"):
            (folder / name).mkdir(parents=True)
        ignore = shutil.ignore_patterns(".git", "build", "target", "*.ko")
        shutil.copytree(CHECKOUT, self.written("/srv/rpcrdma"), ignore=ignore)
        self.run(PUBLISH, cwd="/srv/rpcrdma")

    def written(self, path: str) -> Path:
        """Where a file is found from outside, if a command made or changed it."""
        layer = self._folder if path.startswith("/cache/") else self._folder / "root"
        return layer / path.lstrip("/")

    def attempt(self, script: str, cwd: str = CLONE) -> subprocess.CompletedProcess[str]:
        """Runs a script under `bash -e`. Its errors are part of its output."""
        # The lab's root is not a mount point, and its mounts are private already.
        unshare = ["unshare", "--mount", "--propagation=unchanged"]
        return subprocess.run(
            [*unshare, "sh", "-ec", ENTER, "sh", str(self._folder), str(DEBIAN), cwd, script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )

    def run(self, script: str, cwd: str = CLONE) -> str:
        """The output of a script that must succeed."""
        result = self.attempt(script, cwd)
        if result.returncode:
            raise RuntimeError(f"exit status {result.returncode} from {script}\n{result.stdout}")
        return result.stdout.strip()

    def module(self, field: str) -> str:
        """A field of the rpcrdma that modprobe would load."""
        return self.run(f"modinfo -k {RELEASE} -F {field} rpcrdma")
