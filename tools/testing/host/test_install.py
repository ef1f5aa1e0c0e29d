# SPDX-License-Identifier: GPL-2.0
"""Installing from a git clone, on a Debian machine that has its kernel's real headers."""

import re
import shutil
import tomllib

import pytest

from harness import CHECKOUT
from installation import builds
from installation.builds import GRAFTED, KBUILD, SOURCE
from installation.system import C_MODULE, CLONE, DEBIAN, MODULES, RELEASE, System

HEADERS = f"/usr/src/linux-headers-{RELEASE}"
AUTO_CONF = f"{HEADERS}/include/config/auto.conf"
KDIR = f"KDIR={MODULES}/build"
VERSION = re.search(r'MODULE_VERSION\("(.*)-rust"\)', (CHECKOUT / "rust/os/shims.c").read_text())[1]


def throwaway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    yield System(folder)
    shutil.rmtree(folder)


@pytest.fixture
def system(tmp_path_factory):
    yield from throwaway(tmp_path_factory)


@pytest.fixture(scope="class")
def class_system(tmp_path_factory):
    yield from throwaway(tmp_path_factory)


def assert_c_is_whole(system):
    system.run(f"cmp {MODULES}/{C_MODULE} {DEBIAN}/usr{MODULES}/{C_MODULE}")


def assert_c_is_back(system):
    assert system.module("filename").endswith(C_MODULE)
    assert_c_is_whole(system)
    assert system.run(f"find {MODULES}/ -name 'rpcrdma*'") == f"{MODULES}/{C_MODULE}"


@pytest.mark.quick
def test_command_has_the_modules_version():
    manifest = tomllib.loads((CHECKOUT / "tools/rpcrdmactl/Cargo.toml").read_text())
    assert manifest["package"]["version"] == VERSION


@pytest.mark.slow
class TestPackages:
    @pytest.fixture(scope="class")
    def system(self, class_system):
        output = builds.packages(class_system)
        assert f"Building initial module rpcrdma/{VERSION} for {RELEASE}" in output
        return class_system

    def test_dkms_builds_on_debians_headers(self, system):
        log = system.run(f"cat /var/lib/dkms/rpcrdma/{VERSION}/{RELEASE}/*/log/make.log")
        assert "making the Rust metadata" in log
        assert "warning" not in log.lower()
        assert system.run("dkms status") == f"rpcrdma/{VERSION}, {RELEASE}, x86_64: installed"
        assert system.module("filename").endswith("/updates/dkms/rpcrdma.ko.xz")
        assert system.module("version") == f"{VERSION}-rust"
        assert system.module("vermagic").split()[0] == RELEASE
        assert "DKMS" in system.module("signer")

    def test_kernels_files_are_left_alone(self, system):
        assert_c_is_whole(system)
        assert [path.name for path in system.written("/usr/src").iterdir()] == [
            f"rpcrdma-{VERSION}"
        ]
        assert not list(system.written("/usr/lib").glob("linux-kbuild*"))
        assert "/usr/src" not in system.run("dpkg --verify rpcrdma-dkms")

    def test_command_is_packaged(self, system):
        assert "doctor" in system.run("/usr/sbin/rpcrdmactl --help")
        assert "rpcrdmactl" in system.run("mandoc -T markdown /usr/share/man/man8/rpcrdmactl.8.gz")
        assert "librdmacm" in system.run("dpkg-query -W -f '${Depends}' rpcrdmactl")

    @pytest.mark.parametrize(
        ("release", "without"),
        [("6.12.9-amd64", "NOTHING"), ("7.30.1-amd64", "NOTHING"), ("7.3.1-plain", "RUST")],
    )
    def test_other_kernels_are_skipped(self, system, release, without):
        output = system.run(f"""
            mkdir -p /lib/modules/{release}/build/include/config
            trap 'rm -r /lib/modules/{release}' EXIT
            grep -v ^CONFIG_{without}= {AUTO_CONF} \
                >/lib/modules/{release}/build/include/config/auto.conf
            /etc/kernel/postinst.d/dkms {release}
        """)
        assert "BUILD_EXCLUSIVE" in output
        assert release not in system.run("dkms status")

    def test_removal_brings_c_back(self, system):
        system.run("dpkg --remove rpcrdma-dkms rpcrdmactl")
        try:
            assert_c_is_back(system)
            assert (
                system.run("dkms status; find /usr/{src,sbin} -maxdepth 1 -name 'rpcrdma*'") == ""
            )
        finally:
            system.run("install -D -t /usr/share/rpcrdma-dkms /products/*.dkms.tar.gz")
            system.run("dpkg -i build/*.deb")
        assert system.module("version") == f"{VERSION}-rust"


class TestMakeInstall:
    @pytest.fixture(scope="class")
    def system(self, class_system):
        """Its headers ship the Rust metadata, as some distributions' do, and it has no source."""
        class_system.run(f"""
            rm /usr/src/linux-source-*
            (cd /cache/stock/build; cp --parents rust/*.rmeta rust/*.so {HEADERS})
            cp /cache/stock/build/scripts/target.json {HEADERS}/scripts/
            make -j$(nproc) module tool {KDIR}
        """)
        return class_system

    def test_install_and_uninstall(self, system):
        output = system.run(f"make install {KDIR}")
        assert "unsigned" in output
        assert "modprobe -r rpcrdma" in output
        assert system.module("filename").endswith("/updates/rpcrdma.ko")
        assert system.module("version") == f"{VERSION}-rust"
        assert "doctor" in system.run("/usr/local/sbin/rpcrdmactl --help")
        assert system.written("/usr/local/share/man/man8/rpcrdmactl.8").is_file()
        assert not system.written(f"{CLONE}/build/metadata").exists()
        assert system.run("git status --porcelain") == ""

        system.run(f"make uninstall {KDIR}")
        assert_c_is_back(system)
        assert system.run("find /usr/local -name 'rpcrdma*'") == ""
        assert "not installed" in system.run(f"make uninstall KERNELRELEASE={RELEASE}")

    @pytest.mark.parametrize(
        ("goal", "others"),
        [
            ("install DESTDIR", ["usr/sbin/rpcrdmactl", "usr/share/man/man8/rpcrdmactl.8"]),
            ("install-module INSTALL_MOD_PATH", []),
        ],
        ids=["DESTDIR", "INSTALL_MOD_PATH"],
    )
    def test_staging(self, system, goal, others):
        listing = "find /stage -type f -printf '%P\\n' | sort"
        system.run(f"make {goal}=/stage PREFIX=/usr {KDIR}")
        assert system.run(listing).split() == [f"{MODULES[1:]}/updates/rpcrdma.ko", *others]
        assert_c_is_back(system)
        system.run(f"make uninstall DESTDIR=/stage PREFIX=/usr {KDIR}")
        assert system.run(listing) == ""

    def test_signing(self, system):
        def signer(variables):
            system.run(f"make install-module DESTDIR=/signed {KDIR} {variables}")
            return system.run(f"modinfo -F signer /signed{MODULES}/updates/rpcrdma.ko")

        new_key = "openssl req -x509 -newkey rsa:2048 -nodes -outform DER"
        system.run(f"{new_key} -subj /CN=owner -keyout /owner.key -out /owner.der")
        assert signer("SIGN_KEY=/owner.key SIGN_CERT=/owner.der") == "owner"
        system.run(f"""
            cd {HEADERS}; mkdir output certs
            {new_key} -subj /CN=tree -keyout output/signing_key.pem -out certs/signing_key.x509
        """)
        try:
            assert signer("") == "tree"
        finally:
            system.run(f"rm -r {HEADERS}/output {HEADERS}/certs")

    def test_another_vendors_module_is_kept(self, system):
        theirs = f"/vendor{MODULES}/updates/rpcrdma.ko"
        system.run(f"xzcat {MODULES}/{C_MODULE} | install -D /dev/stdin {theirs}")
        for goal in ("install-module", "uninstall"):
            result = system.attempt(f"make {goal} DESTDIR=/vendor {KDIR}")
            assert result.returncode != 0
            assert "someone else's module" in result.stdout
        system.run(f"xzcat {MODULES}/{C_MODULE} | cmp - {theirs}")


def impostor(name, version):
    """Puts a program first in PATH that claims another version."""
    return f"""
        mkdir /other; PATH=/other:$PATH
        printf '#!/bin/sh\\necho {name} {version}\\n' | install /dev/stdin /other/{name}
    """


OTHER_SOURCE = f"""
    sed -i 's/^SUBLEVEL = .*/SUBLEVEL = 999/' {SOURCE}/Makefile
    tar -C /cache/linux -cf /usr/src/linux-source-7.3.tar.xz -I 'xz -0' \
        source/{{Makefile,rust,scripts,drivers/android,drivers/base}}
"""

MISTAKES = {
    "other-rustc": (impostor("rustc", "1.99.0"), r"'rustc 1\.85.* is 'rustc 1\.99\.0': install"),
    "no-rustc": ("rm /usr/bin/rustc", r"rustc is missing: install .*Debian: rustc"),
    "no-bindgen": ("rm /usr/bin/bindgen", r"bindgen is missing: install .*Debian: bindgen"),
    "other-bindgen": (impostor("bindgen", "0.99.0"), r"is 'bindgen 0\.99\.0': install"),
    "no-libclang": (
        f"find /usr/lib -name 'libclang*.so*' -delete; export KSRC={SOURCE}",
        r"no libclang: install",
    ),
    "no-rust-src": ("rm -r /usr/lib/rustlib/src", r"install rust-src"),
    "no-source": ("rm /usr/src/linux-source-*", r"is missing: install linux-source-7\.3=7\.3\."),
    "other-source": (OTHER_SOURCE, r"is Linux 7\.3\.999: install linux-source-7\.3=7\.3\."),
    "no-headers": (f"rm -r {HEADERS}", r"Install the headers"),
    "other-kernel": (
        "sed -i 's/^PATCHLEVEL = 3/PATCHLEVEL = 4/' /usr/src/linux-headers-*-common/Makefile",
        r"this tree is Linux 7\.4: install Linux 7\.3",
    ),
    "no-rust": (f"sed -i /^CONFIG_RUST=/d {AUTO_CONF}", r"with CONFIG_RUST,.*: install"),
    "no-rdma": (f"sed -i /^CONFIG_INFINIBAND=/d {AUTO_CONF}", r"CONFIG_INFINIBAND,.*: install"),
    "built-in": (f"sed -i s/XPRT_RDMA=m/XPRT_RDMA=y/ {AUTO_CONF}", r"built in: install"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_build_stops_early_and_says_what_to_install(system, mistake):
    cause, message = MISTAKES[mistake]
    result = system.attempt(f"{cause}\nmake install {KDIR}")
    assert result.returncode != 0
    assert re.search(message, result.stdout), result.stdout
    assert system.run("find . -name '*.rmeta' -o -name shims.o") == ""
    assert_c_is_back(system)


def transports(system):
    """The RDMA folders that `make modules` would enter."""
    folders = system.run(
        f"make -f /cache/stock/build/include/config/auto.conf -f {SOURCE}/net/sunrpc/Makefile"
        " --eval 'show: ; @echo $(obj-y) $(obj-m)' show"
    )
    return {name for name in folders.split() if "rdma" in name}


@pytest.mark.slow
def test_graft_builds_in_place_of_c(system):
    assert f"LD [M]  {GRAFTED}" in builds.graft(system)
    assert system.run("modinfo -F version /products/rpcrdma.ko") == f"{VERSION}-rust"
    assert system.run("modinfo -F intree /products/rpcrdma.ko") == "Y"
    assert system.run("grep XPRT_RDMA /cache/stock/build/.config").split() == [
        "CONFIG_SUNRPC_XPRT_RDMA=m",
        "CONFIG_SUNRPC_XPRT_RDMA_RUST=y",
    ]
    assert transports(system) == {"rpcrdma/"}
    system.run(
        f"{SOURCE}/scripts/config --file /cache/stock/build/.config -d SUNRPC_XPRT_RDMA_RUST"
    )
    system.run(f"{KBUILD} syncconfig")
    assert transports(system) == {"xprtrdma/"}


def test_graft_is_idempotent_and_comes_out(system):
    def state():
        return system.run("find net/sunrpc -type f | sort | xargs sha256sum", cwd=SOURCE)

    before = state()
    system.run(f"make graft KSRC={SOURCE}")
    grafted = state()
    assert "net/sunrpc/rpcrdma/rust/rpcrdma.rs" in grafted
    system.run(f"touch {SOURCE}/net/sunrpc/rpcrdma/rust/stale.rs; make graft KSRC={SOURCE}")
    assert state() == grafted
    system.run(f"make ungraft KSRC={SOURCE}")
    assert state() == before


def test_graft_refuses_other_trees(system):
    assert "KSRC=" in system.attempt("make graft").stdout
    system.run(f"sed -i 's/^PATCHLEVEL = 3/PATCHLEVEL = 30/' {SOURCE}/Makefile")
    result = system.attempt(f"make graft KSRC={SOURCE}")
    assert result.returncode != 0
    assert "needs Linux 7.3" in result.stdout
    assert not system.written(f"{SOURCE}/net").exists()
