# SPDX-License-Identifier: GPL-2.0
"""The Debian packages and the in-tree graft, in a client on the stock kernel."""

import pytest

from harness import Guest
from harness.exact import PAYLOAD, download, upload
from installation import builds
from installation.system import C_MODULE, DEBIAN, MODULES, RELEASE

pytestmark = pytest.mark.slow

#: dpkg, DKMS and depmod start many processes, and read many files.
SLOW = 600


@pytest.fixture
def packages(tmp_path):
    return builds.products(builds.packages, tmp_path)


@pytest.fixture
def grafted(tmp_path):
    return builds.products(builds.graft, tmp_path) / "rpcrdma.ko"


def prepare(pair, module, place):
    """Starts the server, and gives the client a /lib/modules whose only rpcrdma is `module`."""
    pair.each(Guest.add_device)
    pair.server.load("c")
    pair.server.nfsd.start()
    client = pair.client
    client.install("c")
    tree = pair.kernel.module_tree("c")
    client.defer(f"ln -sfn {tree} /lib/modules; rm -rf /var/tmp/modules")
    client.run(
        f"""
        cp -a {tree} /var/tmp/modules
        ln -sfn /var/tmp/modules /lib/modules
        rm {MODULES}/kernel/rpcrdma.ko
        install -D -m 644 {module} {MODULES}/{place}
        ln -s {DEBIAN}/usr/src/linux-headers-{RELEASE} {MODULES}/build
        """,
        SLOW,
    )
    assert client.loaded() is None
    return client


def carry(pair, module):
    """Mounts through autoloading, moves files both ways, and unloads."""
    client = pair.client
    mount = pair.mount()
    assert client.loaded() == module
    upload(pair, mount, "buffered")
    download(pair, mount, "buffered")
    assert mount.xprt().read_chunks > 0
    if module == "rust":
        line = client.connection("client")
        assert min(line["bytes_sent"], line["bytes_received"]) >= PAYLOAD["buffered"]
    else:
        assert not client.exists("/proc/fs/rpcrdma")
    mount.unmount()
    client.unload()


def test_package_installs_and_rolls_back(packages, pair):
    client = prepare(pair, f"{DEBIAN}/usr{MODULES}/{C_MODULE}", C_MODULE)
    client.defer("rm -rf /usr/share/rpcrdma-dkms")
    # Otherwise dpkg has every manual page indexed.
    client.run("rm -f /var/lib/man-db/auto-update")
    # A guest is too slow to compile, so DKMS gets what it built in the lab's root.
    client.run(
        f"install -D -t /usr/share/rpcrdma-dkms {packages}/*.dkms.tar.gz\ndpkg -i {packages}/*.deb",
        SLOW,
    )
    assert client.run("modinfo -n rpcrdma").stdout.endswith("/updates/dkms/rpcrdma.ko.xz\n")
    assert client.exists(f"{MODULES}/{C_MODULE}")
    assert "doctor" in client.run("/usr/sbin/rpcrdmactl --help").stdout
    carry(pair, "rust")

    client.run("dpkg --purge rpcrdma-dkms rpcrdmactl", SLOW)
    assert client.run("modinfo -n rpcrdma").stdout.endswith(f"{C_MODULE}\n")
    carry(pair, "c")


def test_graft_loads(grafted, pair):
    client = prepare(pair, grafted, f"kernel/{builds.GRAFTED}")
    client.run("depmod", SLOW)
    assert client.run("modinfo -F intree rpcrdma").stdout == "Y\n"
    carry(pair, "rust")
