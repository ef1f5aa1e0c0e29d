# SPDX-License-Identifier: GPL-2.0
"""`make install` and `make graft`, from a git clone."""

import re
import tomllib

import pytest

from harness import CHECKOUT
from installation import builds
from installation.builds import GRAFTED, NEW_KEY
from installation.system import C_MODULE, VERSION


@pytest.mark.quick
def test_command_and_spec_have_the_modules_version():
    manifest = tomllib.loads((CHECKOUT / "tools/rpcrdmactl/Cargo.toml").read_text())
    assert manifest["package"]["version"] == VERSION
    spec = (CHECKOUT / "packaging/rpcrdma.spec").read_text()
    assert re.findall(r"^Version: +(.*)", spec, re.M) == [VERSION]


def make(system, words):
    return system.run(f"make {words} KDIR={system.kernel.modules}/build")


@pytest.mark.slow
class TestMakeInstall:
    @pytest.fixture(scope="class")
    def system(self, class_machine):
        """Its headers ship the Rust metadata, as some distributions' do, and it has no source."""
        system = class_machine("stock")
        system.run(f"""
            rm /usr/src/linux-source-*
            (cd /cache/stock/build; cp --parents rust/*.rmeta rust/*.so {system.kernel.headers})
            cp /cache/stock/build/scripts/target.json {system.kernel.headers}/scripts/
        """)
        make(system, "-j$(nproc) module tool")
        return system

    def test_install_and_uninstall(self, system):
        output = make(system, "install")
        assert "unsigned" in output
        assert "modprobe -r rpcrdma" in output
        assert system.module("filename").endswith("/updates/rpcrdma.ko")
        assert system.module("version") == f"{VERSION}-rust"
        assert "install rpcrdma " in system.run(f"modprobe -c -S {system.kernel.release}")
        assert "doctor" in system.run("/usr/local/sbin/rpcrdmactl --help")
        assert system.written("/usr/local/share/man/man8/rpcrdmactl.8").is_file()
        wanted = "/usr/local/lib/systemd/system/remote-fs.target.wants/rpcrdma-rails.service"
        assert "rpcrdmactl rails apply" in system.run(f"cat {wanted}")
        assert system.run("find build -name metadata -o -name libcore.rlib") == ""
        assert system.run("git status --porcelain") == ""

        make(system, "uninstall")
        system.check_c_is_back()
        assert system.run("find /usr/{local,share/initramfs-tools} -name 'rpcrdma*'") == ""
        assert "not installed" in system.run(
            f"make uninstall KERNELRELEASE={system.kernel.release}"
        )

    @pytest.mark.parametrize(
        ("goal", "others"),
        [
            (
                "install DESTDIR",
                [
                    "usr/lib/systemd/system/rpcrdma-metrics.service",
                    "usr/lib/systemd/system/rpcrdma-metrics.timer",
                    "usr/lib/systemd/system/rpcrdma-rails.service",
                    "usr/sbin/rpcrdmactl",
                    "usr/share/bash-completion/completions/rpcrdmactl",
                    "usr/share/man/man8/rpcrdmactl.8",
                    "usr/share/rpcrdmactl/alerts.yml",
                ],
            ),
            ("install-module INSTALL_MOD_PATH", []),
        ],
        ids=["DESTDIR", "INSTALL_MOD_PATH"],
    )
    def test_staging(self, system, goal, others):
        listing = "find /stage -type f -printf '%P\\n' | sort"
        make(system, f"{goal}=/stage PREFIX=/usr")
        assert system.run(listing).split() == [
            f"lib/modprobe.d/zz-rpcrdma-{system.kernel.release}.conf",
            f"{system.kernel.modules[1:]}/updates/rpcrdma.ko",
            *others,
        ]
        system.check_c_is_back()
        make(system, "uninstall DESTDIR=/stage PREFIX=/usr")
        assert system.run(listing) == ""

    def test_signing(self, system):
        def signer(variables):
            make(system, f"install-module DESTDIR=/signed {variables}")
            return system.run(
                f"modinfo -F signer /signed{system.kernel.modules}/updates/rpcrdma.ko"
            )

        headers = system.kernel.headers
        system.run(f"{NEW_KEY} -subj /CN=owner -keyout /owner.key -out /owner.der")
        assert signer("SIGN_KEY=/owner.key SIGN_CERT=/owner.der") == "owner"
        system.run(f"""
            cd {headers}; mkdir output certs
            {NEW_KEY} -subj /CN=tree -keyout output/signing_key.pem -out certs/signing_key.x509
        """)
        try:
            assert signer("") == "tree"
        finally:
            system.run(f"rm -r {headers}/output {headers}/certs")

    def test_another_vendors_module_is_kept(self, system):
        modules = system.kernel.modules
        theirs = f"/vendor{modules}/updates/rpcrdma.ko"
        system.run(f"xzcat {modules}/{C_MODULE} | install -D /dev/stdin {theirs}")
        for goal in ("install-module", "uninstall"):
            with pytest.raises(RuntimeError, match="someone else's module"):
                make(system, f"{goal} DESTDIR=/vendor")
        system.run(f"xzcat {modules}/{C_MODULE} | cmp - {theirs}")


def transports(system):
    """The RDMA folders that `make modules` would enter."""
    folders = system.run(
        "make -f /cache/stock/build/include/config/auto.conf"
        f" -f {system.kernel.source}/net/sunrpc/Makefile"
        " --eval 'show: ; @echo $(obj-y) $(obj-m)' show"
    )
    return {name for name in folders.split() if "rdma" in name}


@pytest.mark.slow
def test_graft_builds_in_place_of_c(machine):
    system, config = machine("stock"), "/cache/stock/build/.config"
    assert f"LD [M]  {GRAFTED}" in builds.graft(system)
    assert system.run("modinfo -F version /products/rpcrdma.ko") == f"{VERSION}-rust"
    assert system.run("modinfo -F intree /products/rpcrdma.ko") == "Y"
    assert system.run(f"grep XPRT_RDMA {config}").split() == [
        "CONFIG_SUNRPC_XPRT_RDMA=m",
        "CONFIG_SUNRPC_XPRT_RDMA_RUST=y",
    ]
    assert transports(system) == {"rpcrdma/"}
    system.run(f"{system.kernel.source}/scripts/config --file {config} -d SUNRPC_XPRT_RDMA_RUST")
    system.run(f"{builds.kbuild(system)} syncconfig")
    assert transports(system) == {"xprtrdma/"}


def test_graft_is_idempotent_and_comes_out(machine):
    system = machine("stock")
    source = system.kernel.source

    def state():
        return system.run("find net/sunrpc -type f | sort | xargs sha256sum", cwd=str(source))

    before = state()
    system.run(f"make graft KSRC={source}")
    grafted = state()
    assert "net/sunrpc/rpcrdma/rust/rpcrdma.rs" in grafted
    system.run(f"touch {source}/net/sunrpc/rpcrdma/rust/stale.rs; make graft KSRC={source}")
    assert state() == grafted
    system.run(f"make ungraft KSRC={source}")
    assert state() == before


def test_graft_refuses_other_trees(machine):
    system = machine("stable")
    assert "KSRC=" in system.attempt("make graft").stdout
    result = system.attempt(f"make graft KSRC={system.kernel.source}")
    assert result.returncode != 0
    assert "lack SpinLockIrq" in result.stdout
    assert not system.written(f"{system.kernel.source}/net").exists()
