# SPDX-License-Identifier: GPL-2.0
"""The Debian packages and the in-tree graft, in a client that is set up as Debian's is."""

import json
import re

import pytest

from harness import Guest
from harness.exact import PAYLOAD, download, upload
from installation import builds
from installation.system import C_MODULE, Debian, System

pytestmark = pytest.mark.slow
on_stable = pytest.mark.only_on("stable")

#: dpkg, DKMS and depmod start many processes, and read many files.
SLOW = 600

MAKE_INITRAMFS = """
printf 'MODULES=list\\nBUSYBOX=n\\nFSTYPE=none\\nCOMPRESS=gzip\\nCOMPRESSLEVEL=1\\n' \
    >/etc/initramfs-tools/conf.d/small
echo rpcrdma >/etc/initramfs-tools/modules
cp {layer}/boot/config-* /boot
update-initramfs -c -k $(uname -r)
"""


@pytest.fixture
def packages(tmp_path):
    return builds.products(builds.packages, System(tmp_path, "stable"))


@pytest.fixture
def grafted(tmp_path):
    return builds.products(builds.graft, System(tmp_path, "stock")) / "rpcrdma.ko"


@pytest.fixture
def debian(pair):
    return Debian(pair.kernel.flavour)


@pytest.fixture
def node(pair, debian):
    """Starts the server. The client's rpcrdma is Debian's, in its place. Its files do not last."""
    pair.each(Guest.add_device)
    pair.server.load("c")
    pair.server.nfsd.start()
    client = pair.client
    client.run(
        f"""
        rm /lib/modules; cp -aL {pair.kernel.module_tree("c")} /lib/modules
        rm {debian.modules}/kernel/rpcrdma.ko
        install -D -m 644 {debian.layer}/usr{debian.modules}/{C_MODULE} {debian.modules}/{C_MODULE}
        depmod
        rm -f /var/lib/man-db/auto-update
        """,
        SLOW,
    )
    assert client.loaded() is None
    yield client
    try:
        pair.check_consoles()
    finally:
        pair.power_off()


@pytest.fixture
def client(node):
    """It has no compiler."""
    node.run("rm /usr/bin/rustc /usr/bin/*gcc*")
    return node


@pytest.fixture
def memory_to_compile(pair, monkeypatch):
    monkeypatch.setattr(pair.client, "qemu_args", [*pair.client.qemu_args, "-m", "4096"])
    pair.power_off()
    pair.boot()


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


def doctor(client):
    report = json.loads(client.run("/usr/sbin/rpcrdmactl --json doctor", check=False).stdout)
    return {check["check"]: f"{check['result']}: {check['message']}" for check in report["checks"]}


@on_stable
def test_dkms_package_installs_skips_an_unfit_kernel_and_rolls_back(packages, debian, pair, client):
    # DKMS gets what it built in the lab's root.
    client.run(
        f"""
        ln -s /cache/stable/build {debian.modules}/build
        install -D -t /usr/share/rpcrdma-dkms {packages}/*.dkms.tar.gz
        dpkg -i {packages}/rpcrdma-dkms_*.deb {packages}/rpcrdmactl_*.deb
        """,
        SLOW,
    )
    assert re.fullmatch(r"ok: .*the Rust module.*/dkms/rpcrdma\.ko\.xz", doctor(client)["modprobe"])
    assert client.exists(f"{debian.modules}/{C_MODULE}")
    carry(pair, "rust")

    # The hooks of a kernel that is being installed, for which there is no compiler.
    skipped = client.run(
        f"""
        cp -a {debian.modules} /lib/modules/9.9-unfit
        rm -r /lib/modules/9.9-unfit/updates; depmod 9.9-unfit
        run-parts --exit-on-error --regex ^dkms --arg=9.9-unfit /etc/kernel/postinst.d
        modinfo -k 9.9-unfit -n rpcrdma
        """,
        SLOW,
    )
    assert re.search(r"rustc is missing.*\n(.*\n)*rpcrdma: skipped Linux 9.9-unfit", skipped.stderr)
    assert skipped.stdout.endswith(f"/9.9-unfit/{C_MODULE}\n")

    client.run("dpkg --purge rpcrdma-dkms", SLOW)
    assert re.fullmatch(rf"warning: .*C module.*{C_MODULE}", doctor(client)["modprobe"])
    carry(pair, "c")


@pytest.mark.only_on("stock")
def test_kernel_upgrade_rebuilds_the_module(packages, memory_to_compile, debian, pair, node):
    """The guest already runs the new kernel, since its files would not outlast a reboot."""
    old = Debian("stable")
    node.run(
        f"""
        cp -a {old.layer}/usr{old.modules} /lib/modules
        ln -sfn /cache/stable/build {old.modules}/build
        install -D -t /usr/share/rpcrdma-dkms {packages}/*.dkms.tar.gz
        dpkg -i {packages}/rpcrdma-dkms_*.deb
        """,
        SLOW,
    )
    assert node.run("dkms status", SLOW).stdout.split(", ")[1:] == [
        old.release,
        "x86_64: installed\n",
    ]
    node.run(
        f"""
        ln -s /cache/stock/build {debian.modules}/build
        run-parts --exit-on-error --arg={debian.release} /etc/kernel/header_postinst.d
        """,
        6 * SLOW,
    )
    log = node.run(f"cat /var/lib/dkms/rpcrdma/*/{debian.release}/*/log/make.log").stdout
    assert re.search(r"RUSTC.* rust/rpcrdma\.o", log)
    assert node.run("modinfo -n rpcrdma").stdout.endswith("/updates/dkms/rpcrdma.ko.xz\n")
    carry(pair, "rust")


@on_stable
def test_binary_package_installs_and_rolls_back_with_its_initramfs(packages, debian, pair, client):
    def in_initramfs():
        listing = client.run(f"lsinitramfs /boot/initrd.img-{debian.release}", SLOW).stdout
        return set(re.findall(r"(\w+)/rpcrdma\.ko", listing))

    client.run(MAKE_INITRAMFS.format(layer=debian.layer), SLOW)
    assert in_initramfs() == {"xprtrdma"}

    client.run(f"dpkg -i {packages}/rpcrdma-modules-*.deb", SLOW)
    assert in_initramfs() == {"updates", "xprtrdma"}
    carry(pair, "rust")

    client.run(f"dpkg --remove rpcrdma-modules-{debian.release}", SLOW)
    assert in_initramfs() == {"xprtrdma"}
    carry(pair, "c")


@on_stable
def test_c_loads_if_our_key_is_not_enrolled(packages, pair, client):
    client.run(f"dpkg -i {packages}/rpcrdma-modules-*.deb {packages}/rpcrdmactl_*.deb", SLOW)
    client.write("/sys/module/module/parameters/sig_enforce", 1)
    carry(pair, "c")
    client.wait_for_log(r"rpcrdma: loading the C module.*Key was rejected by service")
    client.run("modprobe svcrdma")
    assert re.fullmatch(r"warning: .*the Rust module.*dmesg.*", doctor(client)["modprobe"])


@on_stable
def test_doctor_reports_a_vendors_ib_core(packages, debian, client):
    client.run(f"dpkg -i {packages}/rpcrdmactl_*.deb", SLOW)
    assert "ib_core" not in doctor(client)
    client.run(f"""
        cd {debian.modules}; mkdir updates
        sed s/intree=Y/vendor=Y/ kernel/ib_core.ko >updates/ib_core.ko; depmod
    """)
    assert re.match(
        r"warning: \S+/updates/ib_core\.ko is not the kernel's", doctor(client)["ib_core"]
    )


@pytest.mark.only_on("stock")
def test_graft_loads(grafted, debian, pair, client):
    client.run(
        f"""
        rm {debian.modules}/{C_MODULE}
        install -D -m 644 {grafted} {debian.modules}/kernel/{builds.GRAFTED}; depmod
        """,
        SLOW,
    )
    assert client.run("modinfo -F intree rpcrdma").stdout == "Y\n"
    carry(pair, "rust")
