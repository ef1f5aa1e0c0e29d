# SPDX-License-Identifier: GPL-2.0
"""Building from a git clone, on a Debian machine that has its kernel's real headers."""

import re
import subprocess

import pytest

from harness import CHECKOUT
from installation.system import CLONE, VERSION

COMMON = "/usr/src/linux-headers-*-common/include"
NO_CRATES = "CRATES=/nowhere"


def build(system, variables=""):
    """Runs `make module`, which must not warn. Gives its output."""
    output = system.run(f"make module KDIR={system.kernel.headers} {variables}")
    assert "warning" not in output.lower(), output
    fields = system.run("modinfo rpcrdma.ko")
    assert re.search(rf"^version: +{VERSION}-rust$", fields, re.M)
    assert re.search(rf"^vermagic: +{re.escape(system.kernel.release)} ", fields, re.M)
    assert {"xprtrdma", "svcrdma", "rpcrdma6"} <= set(re.findall(r"^alias: +(.*)", fields, re.M))
    assert system.run("git status --porcelain") == ""
    return output


def uses_kernels_crates(system):
    return "_RNv" in system.run("nm --undefined-only rpcrdma.ko")


def rust_code(system):
    return system.run("objdump -dr --no-show-raw-insn build/module/*/rust/rpcrdma.o")


@pytest.mark.slow
class TestStableKernel:
    @pytest.fixture(scope="class")
    def system(self, class_machine):
        system = class_machine("stable")
        system.run("rm /usr/src/linux-source-*")
        build(system)
        return system

    def test_it_needs_no_rust_of_the_kernel(self, system):
        assert "CONFIG_RUST=" not in system.run(f"cat {system.kernel.auto_conf}")
        assert not uses_kernels_crates(system)

    def test_overflow_is_checked(self, system):
        assert "attempt to add with overflow" in system.run("strings rpcrdma.ko")

    def test_code_has_the_kernels_mitigations(self, system):
        code = rust_code(system)
        for sign in ("endbr64", "__x86_return_thunk", "__x86_indirect_thunk_r11"):
            assert sign in code
        assert not re.search(r"\t(ret$|(call|jmp) +\*)|%xmm", code, re.M)
        assert re.search(r"(\tnop\n.*){15}\tnop\n\n.* <init_module>:", code)

    def test_second_build_compiles_nothing(self, system):
        assert not re.search(r"RUSTC|BINDGEN|PROBE", build(system))


@pytest.mark.slow
def test_code_follows_another_configuration(machine):
    system = machine("stable")
    system.run(f"""
        sed -Ei '/^CONFIG_(X86_KERNEL_IBT|MITIGATION_(RET|SLS).*|CALL_PADDING)=/d' \
            {system.kernel.auto_conf}
        echo CONFIG_FRAME_POINTER=y >>{system.kernel.auto_conf}
        make module KDIR={system.kernel.headers}
    """)
    code = rust_code(system)
    assert not re.search(r"endbr64|__x86_(return|indirect)_thunk", code)
    assert re.search(r"<init_module>:\n.*push +%rbp\n.*mov +%rsp,%rbp", code)


@pytest.mark.slow
def test_backports_kernel_without_its_source_gets_the_stand_in(machine):
    system = machine("stock")
    system.run("rm /usr/src/linux-source-*")
    assert "building on the stand-in" in build(system)
    assert not uses_kernels_crates(system)


@pytest.mark.slow
def test_kbuild_alone_builds_on_the_kernels_crates(machine):
    system = machine("stock")
    system.run(f"make -j$(nproc) -C /cache/stock/build M={CLONE}")
    assert uses_kernels_crates(system)
    assert system.run("git status --porcelain") == ""


@pytest.mark.slow
def test_kernel_without_later_backports_builds(machine):
    system = machine("stable")
    system.run(renamed("XPT_PEER_VALID", "sunrpc/svc_xprt.h"))
    system.run(renamed("rdma_rw_max_send_wr", "../rdma/rw.h"))
    build(system)
    assert system.run("cat build/module/*/probes_generated.cfg") == "--cfg=has_fill_write_vector"


def impostor(name, version):
    """Puts a program first in PATH that claims another version."""
    return f"""
        mkdir /other; PATH=/other:$PATH
        echo '[ "$1" = --version ] && echo {name} {version} || exec /usr/bin/{name} "$@"' |
            sed '1i #!/bin/sh' | install /dev/stdin /other/{name}
    """


def renamed(name, header):
    return f"sed -i s/{name}/{name[::-1]}/ {COMMON}/linux/{header}"


FOREIGN_IB_CORE = """
    release=$(ls /lib/modules)
    xzcat /lib/modules/$release/kernel/drivers/infiniband/core/ib_core.ko.xz |
        sed s/intree=Y/vendor=Y/ | install -D /dev/stdin /lib/modules/$release/updates/ib_core.ko
    depmod $release
"""

MISTAKES = {
    "no-rustc": ("rm /usr/bin/rustc", r"rustc is missing: install .*Debian: rustc"),
    "old-rustc": (impostor("rustc", "1.75.0"), r"needs rustc 1\.85 .* is 'rustc 1\.75\.0'"),
    "no-bindgen": ("rm /usr/bin/bindgen", r"bindgen is missing: install .*Debian: bindgen"),
    "no-libclang": ("find /usr/lib -name 'libclang*.so*' -delete", r"libclang .*: install"),
    "no-rust-src": ("rm -r /usr/lib/rustlib/src", r"install rust-src"),
    "no-syn": ("rm -r /usr/share/cargo/registry/syn-*", r"crate syn-2.*Debian: librust-syn-dev"),
    "no-headers": (
        "rm -r $HEADERS",
        r"is not a prepared kernel tree. Install the kernel's headers",
    ),
    "no-rdma": ("sed -i /^CONFIG_INFINIBAND=/d $CONF", r"CONFIG_INFINIBAND,.*: install"),
    "built-in": ("sed -i s/XPRT_RDMA=m/XPRT_RDMA=y/ $CONF", r"built in: install"),
    "cfi": ("echo CONFIG_CFI_CLANG=y >>$CONF", r"cannot match a kernel with CONFIG_CFI_CLANG"),
    "randstruct": ("echo CONFIG_RANDSTRUCT=y >>$CONF", r"cannot match .* CONFIG_RANDSTRUCT"),
    "gcc-kasan": ("echo CONFIG_KASAN_GENERIC=y >>$CONF", r"cannot match .* CONFIG_KASAN_GENERIC"),
    "two-interfaces": (
        renamed("memalloc_flags_save", "sched/mm.h")
        + "\n"
        + renamed("xpo_release_ctxt", "sunrpc/svc_xprt.h"),
        r"lacks memalloc_flags_save\n.*lacks xpo_release_ctxt",
    ),
    "ofed-module": (FOREIGN_IB_CORE, r"vendor's RDMA stack, /\S+/updates/ib_core\.ko.*OFA_DIR="),
    "ofed-source": ("mkdir /usr/src/ofa_kernel", r"stack, /usr/src/ofa_kernel, .*OFA_DIR="),
    "empty-ofa-dir": ("export OFA_DIR=/opt", r"folder with include/rdma/ib_verbs\.h"),
}


def attempt(system, cause, variables=""):
    """The output of a `make install` that must stop before it compiles."""
    kernel = system.kernel
    result = system.attempt(f"""
        HEADERS={kernel.headers} CONF={kernel.auto_conf} SOURCE={kernel.source}
        {cause}
        make install KDIR=$HEADERS {variables}
    """)
    assert result.returncode != 0
    assert system.run("find . -name '*.rmeta' -o -name libcore.rlib -o -name shims.o") == ""
    system.check_c_is_back()
    return result.stdout


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.sampled(3)
def test_build_stops_early_and_names_what_is_missing(machine, mistake):
    cause, message = MISTAKES[mistake]
    output = attempt(machine("stable"), cause)
    assert re.search(message, output), output


NOT_THE_KERNELS_OWN = {
    "other-rustc": (impostor("rustc", "1.86.7"), r"need 'rustc .* is 'rustc 1\.86\.7'"),
    "other-bindgen": (impostor("bindgen", "0.99.0"), r"need 'bindgen .* is 'bindgen 0\.99\.0'"),
    "no-source": ("rm /usr/src/linux-source-*", r"is missing: install linux-source-[\d.]+=\d"),
    "other-source": (
        "sed -i 's/^SUBLEVEL = .*/SUBLEVEL = 999/' $SOURCE/Makefile; export KSRC=$SOURCE",
        r"is Linux [\d.]+\.999: install linux-source-[\d.]+=\d",
    ),
    "old-crates": (": >$SOURCE/rust/kernel/sync.rs; export KSRC=$SOURCE", r"lack SpinLockIrq"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", NOT_THE_KERNELS_OWN)
def test_build_says_why_it_turns_to_the_stand_in(machine, case):
    cause, message = NOT_THE_KERNELS_OWN[case]
    output = attempt(machine("stock"), cause, NO_CRATES)
    assert re.search(rf"{message}.*\n.*building on the stand-in(?s:.*)/nowhere lacks", output), (
        output
    )


@pytest.mark.slow
def test_vendors_headers_and_symbol_versions_are_used(machine):
    """The vendor's `ib_device` has a field more, and so its functions have other checksums."""
    system = machine("stable")
    system.run(f"""
        {FOREIGN_IB_CORE}
        mkdir -p /ofa/include; cp -r {COMMON}/rdma /ofa/include
        sed -i '/^struct ib_device {{/a long vendors_field;' /ofa/include/rdma/ib_verbs.h
        grep infiniband/core/ {system.kernel.headers}/Module.symvers |
            sed 's/^0x......../0x12345678/' >/ofa/Module.symvers
    """)
    build(system, "OFA_DIR=/ofa")
    system.run("grep -q vendors_field build/module/*/rust/os/bindings_generated.rs")
    system.run("grep -q /ofa/include/rdma/ib_verbs.h build/module/*/rust/os/.shims.o.cmd")
    versions = dict(
        line.split()[::-1]
        for line in system.run("modprobe --dump-modversions rpcrdma.ko").splitlines()
    )
    assert versions["rdma_create_qp"] == versions["ib_register_client"] == "0x12345678"
    assert versions["xprt_put"] != "0x12345678"


@pytest.mark.quick
def test_vendored_crates_are_unchanged():
    vendor = CHECKOUT / "vendor"
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=vendor, check=True)
    listed = set((vendor / "SHA256SUMS").read_text().split()[1::2])
    assert listed == {str(path.relative_to(vendor)) for path in vendor.rglob("*.rs")}


@pytest.mark.quick
def test_only_the_compat_files_know_of_the_probes():
    sources = [path for path in (CHECKOUT / "rust").rglob("*") if path.is_file()]
    pattern = r"cfg!?\((not\()?has_|RPCRDMA_HAS_|LINUX_VERSION"
    assert {path.stem for path in sources if re.search(pattern, path.read_text())} == {"compat"}
