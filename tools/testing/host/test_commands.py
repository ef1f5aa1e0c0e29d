# SPDX-License-Identifier: GPL-2.0
"""What `make demo`, `make shell` and `make bench` run. Each boots a guest of its own."""

import json
import re
import subprocess
import sys


def run(*args, typed=""):
    result = subprocess.run(
        [sys.executable, "-m", *args], input=typed, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_demo():
    output = run("demo")
    assert re.search(r"^\S+-rust$", output, re.M)
    assert "role=client state=connected" in output
    assert re.search(r"rpcrdma: lost connection.*rpcrdma: reconnected to", output, re.S)
    assert output.count("(identical)") == 3


def test_shell():
    output = run("demo", "--shell", typed="echo $((6 * 7)) >file; cat /export/file; exit\n")
    assert re.search(r"\b42$", output, re.M)


def test_bench(tmp_path):
    output = run("bench", "--jobs", "read-4k", "--json", tmp_path / "bench.json")
    c, rust = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert (c["transport"], rust["transport"]) == ("c", "rust")
    assert rust["ratio_to_c"] == rust["instructions"] / c["instructions"]
    assert f"{rust['ratio_to_c']:.3f}" in output
    assert (round(c["registrations"]), round(rust["registrations"])) == (1, 0)
