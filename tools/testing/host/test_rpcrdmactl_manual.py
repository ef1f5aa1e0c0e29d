# SPDX-License-Identifier: GPL-2.0
"""rpcrdmactl's command line, and the man page that describes it."""

import re
import subprocess

import pytest

from harness import CHECKOUT
from harness.ctl import CTL

pytestmark = pytest.mark.quick

CRATE = CHECKOUT / "tools/rpcrdmactl"
PAGE = CRATE / "rpcrdmactl.8"


def run(*args):
    return subprocess.run(args, capture_output=True, text=True, check=False)


def test_man_page_is_well_formed():
    result = run("mandoc", "-Tlint", "-Wwarning", PAGE)
    assert (result.returncode, result.stdout) == (0, "")


def test_man_page_names_every_flag():
    commands = ["", "status", "top", "doctor", "check", "metrics", "report", "selftest"]
    commands += ["rails set", "rails drain"]
    helps = [run(CTL, *command.split(), "--help").stdout for command in commands]
    offered = set(re.findall(r"^ +(?:-(\w), )?--([\w-]+)", "".join(helps), re.M))
    described = set(re.findall(r"^\.It Fl (?:(\w) , )?-([\w-]+)", PAGE.read_text(), re.M))
    assert ("p", "port") in offered
    assert offered == described


def test_man_page_names_every_cause():
    sources = [
        CRATE / f"src/{name}.rs" for name in ("check", "refusal", "snapshot", "rails", "rails/file")
    ]
    sources += (CRATE / "src/doctor").glob("*.rs")
    code = "".join(source.read_text() for source in sources)
    causes = set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', code))
    assert "route-no-device" in causes
    assert causes <= set(PAGE.read_text().split())


@pytest.mark.parametrize(
    "line",
    ["", "stats", "top --interval nan", "top --count 0", "doctor --port 65536", "metrics --json"],
)
def test_wrong_command_line(line):
    result = run(CTL, *line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "--help" in result.stderr


def test_wrong_command_line_is_unknown_to_nagios_and_not_critical():
    assert run(CTL, "--json", "check", "--timeout", "0").returncode == 3
    assert run(CTL, "check", "--help").returncode == 0
