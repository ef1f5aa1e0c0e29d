# SPDX-License-Identifier: GPL-2.0
"""What `make gdb` runs."""

import re
import subprocess


def test_gdb_stops_in_the_module(pair):
    mount = pair.configure().mount("3")
    pair.client.start(f"while stat -f {mount}; do sleep 0.2; done")
    steps = ("hbreak rpcrdma::svcrdma::rpc::recvfrom", "continue", "backtrace 1", "detach")
    command = ["gdb", "-batch", "-x", pair.server.debugger.with_suffix(".gdb")]
    command += [word for step in steps for word in ("-ex", step)]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert re.search(r"^#0 .*rpc::recvfrom .*svcrdma/rpc.rs:\d+", output, re.M | re.S), output
    pair.client.run(f"stat -f {mount}")
