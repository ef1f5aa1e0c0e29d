# SPDX-License-Identifier: GPL-2.0
"""Runs rpcrdmactl in a guest."""

import json
from typing import Any

from .agent import GuestError
from .machine import Machine
from .programs import CHECKOUT

CTL = CHECKOUT / "build/cargo/release/rpcrdmactl"
NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def report(guest: Machine, arguments: str, status: int = 0, prefix: str = "") -> Any:
    """The JSON of a command, which must end with that exit status."""
    job = guest.run(f"{prefix} {CTL} --json {arguments}", check=False)
    if job.status != status:
        raise GuestError(f"exit status {job.status}, and not {status}, from {job}")
    return json.loads(job.stdout)


def causes(guest: Machine, arguments: str = "", status: int = 1, prefix: str = "") -> list[str]:
    """The causes of all the problems that `doctor` finds."""
    found = report(guest, f"doctor {arguments}", status, prefix)
    return [problem["cause"] for problem in found["problems"]]
