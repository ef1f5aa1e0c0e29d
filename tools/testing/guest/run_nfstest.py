# SPDX-License-Identifier: GPL-2.0
"""Runs Debian's nfstest_rdma in a guest. Usage: run_nfstest.py OWN-ADDRESS [OPTION]...

Left alone, nfstest learns its own address by connecting a socket to a public one.
"""

import runpy
import sys

from nfstest.host import Host  # type: ignore[import-untyped]

OWN_ADDRESS = sys.argv.pop(1)
look_up = Host.get_ip_address


def get_ip_address(host: str | None = "", ipv6: bool = False) -> str:
    if host in (None, "", "localhost", "127.0.0.1", "::1"):
        return OWN_ADDRESS
    return str(look_up(host, ipv6))


Host.get_ip_address = staticmethod(get_ip_address)
runpy.run_path("/usr/bin/nfstest_rdma", run_name="__main__")
