# SPDX-License-Identifier: GPL-2.0
"""Builds the small C programs that guests run."""

import hashlib
import os
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]


def program(source: str | Path, *flags: str) -> Path:
    """Compiles `source`, if it changed, and gives a path that is valid in guests too.

    A relative `source` starts at tools/testing/. NAME.c takes each NAME_*.c with it.
    """
    source = CHECKOUT / "tools/testing" / source
    sources = [source, *sorted(source.parent.glob(f"{source.stem}_*.c"))]
    inputs = [*sources, *sorted(source.parent.glob("*.h"))]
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
