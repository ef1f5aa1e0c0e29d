# SPDX-License-Identifier: GPL-2.0
"""A Kerberos realm for a pair of guests, with an MIT KDC in the server."""

import os
import subprocess
from pathlib import Path

from harness import EXPORT, Guest, Job, Pair

_HOME = "/run/realm"
_CONFIGURATION = """
[libdefaults]
default_realm = LAB.TEST
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
LAB.TEST = {{
    kdc = server
    database_name = {home}/principal
    key_stash_file = {home}/stash
}}
"""
_EXPORT = "exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0,sec={} '*:" + EXPORT + "'"


class Realm:
    """Keys for nfs/server and nfs/client. They are made on the host, where that is quick."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.daemons: list[Job] = []
        (folder / "krb5.conf").write_text(_CONFIGURATION.format(home=folder))
        self._administer("kdb5_util", "create", "-s", "-P", os.urandom(16).hex())
        for host in ("server", "client"):
            self._administer("kadmin.local", "addprinc", "-randkey", f"nfs/{host}")
            self._administer("kadmin.local", "ktadd", "-k", f"{folder}/{host}", f"nfs/{host}")

    def _administer(self, *command: str) -> None:
        files = dict.fromkeys(("KRB5_CONFIG", "KRB5_KDC_PROFILE"), f"{self._folder}/krb5.conf")
        subprocess.run(command, env=os.environ | files, check=True, stdout=subprocess.DEVNULL)

    def _enrol(self, guest: Guest) -> None:
        guest.write("/etc/krb5.conf", _CONFIGURATION.format(home=_HOME))
        guest.write("/etc/krb5.keytab", (self._folder / guest.name).read_bytes())
        # While that file exists, mount.nfs tries Kerberos for every version 4 mount.
        guest.defer("rm /etc/krb5.keytab")
        guest.run(f"modprobe rpcsec_gss_krb5; mkdir -p {_HOME} /run/rpc_pipefs")

    def serve(self, pair: Pair) -> None:
        """Starts the KDC and the GSS daemons, until the test ends. nfsd must be running."""
        server, client = pair.server, pair.client
        pair.each(self._enrol)
        for file in [*self._folder.glob("principal*"), self._folder / "stash"]:
            server.write(f"{_HOME}/{file.name}", file.read_bytes())
        kdc = server.start("KRB5_KDC_PROFILE=/etc/krb5.conf exec krb5kdc -n 2>&1")
        acceptor = server.start("exec rpc.svcgssd -f -v")
        initiator = client.start(
            "mountpoint -q /run/rpc_pipefs || mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs\n"
            f"exec rpc.gssd -f -v -p /run/rpc_pipefs -d {_HOME}"
        )
        self.daemons = [kdc, acceptor, initiator]
        server.defer(_EXPORT.format("sys"))
        server.run(_EXPORT.format("sys:krb5:krb5i:krb5p"))
        kdc.expect("starting")
        server.wait_until(lambda: self._holds(server, "svcgssd", "init/channel"), "rpc.svcgssd")
        client.wait_until(lambda: self._holds(client, "gssd", "clntXX/gssd"), "rpc.gssd")

    @staticmethod
    def _holds(guest: Guest, daemon: str, file: str) -> bool:
        return file in guest.run(f"ls -l /proc/$(pidof rpc.{daemon})/fd", check=False).stdout
