# SPDX-License-Identifier: GPL-2.0
"""What `make demo`, `shell`, `bench`, `rustdoc` and `rust-analyzer` run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import CHECKOUT, Kernel


def run(*args, typed=""):
    result = subprocess.run(
        [sys.executable, "-m", *args], input=typed, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_demo():
    output = run("demo")
    assert f"Booting Linux {Kernel('stable').release} " in output
    assert re.search(r"^\S+-rust$", output, re.M)
    assert "role=client state=connected" in output
    assert re.search(r"rpcrdma: lost connection.*rpcrdma: reconnected to", output, re.S)
    assert re.search(r"rpcrdma: moved connection .* on rxe1 to 192.0.2.1 on rxe0: ", output)
    assert output.count("(identical)") == 4


@pytest.mark.slow
def test_shell():
    typed = "echo $((6 * 7)) >file; cat /export/file; rpcrdmactl che\t .; exit\n"
    output = run("demo", "--shell", typed=typed)
    assert re.search(r"\b42$", output, re.M)
    assert "RPCRDMA OK - /mnt/nfs answers" in output


@pytest.mark.slow
def test_bench(tmp_path):
    files = ("--json", tmp_path / "bench.json", "--chart", tmp_path / "bench.svg")
    output = run("bench", "--jobs", "read-4k", *files)
    assert ">read-4k<" in (tmp_path / "bench.svg").read_text()
    c, rust = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert (c["transport"], rust["transport"]) == ("c", "rust")
    assert rust["ratio_to_c"] == rust["instructions"] / c["instructions"]
    assert f"{rust['ratio_to_c']:.3f}" in output
    assert (round(c["registrations"]), round(rust["registrations"])) == (1, 0)


@pytest.mark.slow
def test_bench_tells_the_host_from_the_provider(tmp_path):
    """C's server takes its locks only to move list entries, and its client sends under one."""
    parts = ("--parts", "cost", "host", "--no-verbs", "--chart", tmp_path / "bench.svg")
    run("bench", "--jobs", "read-4k-deep", *parts, "--json", tmp_path / "bench.json")
    report = json.loads((tmp_path / "bench.json").read_text())
    for whole, host in zip(report["results"], report["host"], strict=True):
        assert 0.3 < host["instructions"] / whole["instructions"] < 0.7
        for part in ("client_locked", "client_poller", "server_locked", "server_poller"):
            assert 0 < host[part] < host["instructions"] / 4
    assert report["host"][0]["server_locked"] * 4 < report["host"][0]["client_locked"]


@pytest.mark.slow
def test_rustdoc():
    run("develop", "rustdoc")
    assert "One RDMA connection" in (CHECKOUT / "build/rustdoc/rpcrdma/index.html").read_text()


def test_rust_analyzer_gets_paths_that_exist_outside_the_lab():
    run("develop", "rust-analyzer")
    crates = json.loads((CHECKOUT / "rust-project.json").read_text())["crates"]
    source, cache = os.environ["RPCRDMA_HOST_SRC"], os.environ["RPCRDMA_HOST_CACHE"]
    assert crates[-1]["root_module"] == f"{source}/rust/rpcrdma.rs"
    assert "kernel" in [dependency["name"] for dependency in crates[-1]["deps"]]
    for path in [crate["root_module"] for crate in crates[:-1]]:
        assert path.startswith(cache) and Path("/cache", path[len(cache) + 1 :]).exists()
