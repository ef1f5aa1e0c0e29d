# SPDX-License-Identifier: GPL-2.0
"""Builds the small C programs that guests run."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]


def program(name: str, *flags: str) -> Path:
    """Compiles a C file or folder of tools/testing, if it changed. Guests see the result too."""
    source = CHECKOUT / "tools/testing" / name
    inputs = sorted(source.glob("*.[ch]")) or [source]
    sources = [path for path in inputs if path.suffix == ".c"]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(flags).encode())
    binary = CHECKOUT / "build/programs" / key.hexdigest()[:12] / source.stem
    if not binary.exists():
        binary.parent.mkdir(parents=True, exist_ok=True)
        partial = binary.with_suffix(f".{os.urandom(4).hex()}")
        subprocess.run(
            ["gcc", "-O2", "-Wall", "-Werror", "-o", partial, *sources, *flags], check=True
        )
        partial.rename(binary)
    return binary


def load(*arguments: object) -> str:
    """The shell command that becomes the program in load/."""
    return "exec " + shlex.join(map(str, [program("load", "-static"), *arguments]))
