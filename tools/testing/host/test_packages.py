# SPDX-License-Identifier: GPL-2.0
"""The Debian and RPM packages, with real dpkg, DKMS and rpm."""

import re

import pytest

from installation import builds
from installation.system import VERSION

pytestmark = pytest.mark.slow


def add_kernel(system, release):
    """Runs the hooks of a kernel's packages, which fail its installation if one of them does."""
    return system.run(f"""
        run-parts --exit-on-error --regex ^dkms --arg={release} /etc/kernel/postinst.d
        run-parts --exit-on-error --arg={release} /etc/kernel/header_postinst.d
    """)


def check_monitoring_is_installed(system):
    completed = system.run("""bash -c '
        . /usr/share/bash-completion/bash_completion; _comp_load rpcrdmactl
        COMP_WORDS=(rpcrdmactl doc); COMP_CWORD=1; _rpcrdmactl rpcrdmactl doc rpcrdmactl
        echo $COMPREPLY'""")
    assert completed == "doctor"
    assert system.run("systemd-analyze verify --man=no rpcrdma-metrics.timer") == ""
    assert system.run("find /etc/systemd -name 'rpcrdma-metrics*'") == ""
    assert "SUCCESS" in system.run("promtool check rules /usr/share/rpcrdmactl/alerts.yml")


class TestDebian:
    @pytest.fixture(scope="class")
    def system(self, class_machine):
        """It runs the stable kernel, and that from backports is still to come."""
        system = class_machine("stable", "stock")
        later = system.kernels[1].modules
        system.run(f"mv {later}/build {later}/later")
        builds.packages(system)
        return system

    def check_installed(self, system, release):
        log = system.run(f"cat /var/lib/dkms/rpcrdma/{VERSION}/{release}/*/log/make.log")
        assert "warning" not in log.lower()
        assert f"rpcrdma/{VERSION}, {release}, x86_64: installed" in system.run("dkms status")
        fields = system.run(f"modinfo -k {release} rpcrdma")
        assert f"{release}/updates/dkms/rpcrdma.ko.xz\n" in fields
        assert re.search(rf"^vermagic: +{re.escape(release)} ", fields, re.M)
        assert re.search(r"^signer: +DKMS", fields, re.M)
        return log

    def test_dkms_builds_on_debians_headers(self, system):
        assert "libcore.rlib" in self.check_installed(system, system.kernel.release)
        assert system.module("version") == f"{VERSION}-rust"

    def test_kernel_upgrade_rebuilds_on_that_kernels_own_crates(self, system):
        newer = system.kernels[1]
        assert newer.release not in system.run("dkms status")
        system.run(f"mv {newer.modules}/later {newer.modules}/build")
        add_kernel(system, newer.release)
        log = self.check_installed(system, newer.release)
        assert "making the Rust metadata" in log and "libcore.rlib" not in log

    def test_kernels_files_are_left_alone(self, system):
        system.check_c_is_whole()
        assert [path.name for path in system.written("/usr/src").iterdir()] == [
            f"rpcrdma-{VERSION}"
        ]
        assert not list(system.written("/usr/lib").glob("linux-kbuild*"))
        assert "/usr/src" not in system.run("dpkg --verify rpcrdma-dkms")

    def test_command_is_packaged(self, system):
        assert "doctor" in system.run("/usr/sbin/rpcrdmactl --help")
        assert "rpcrdmactl" in system.run("mandoc -T markdown /usr/share/man/man8/rpcrdmactl.8.gz")
        assert "librdmacm" in system.run("dpkg-query -W -f '${Depends}' rpcrdmactl")
        check_monitoring_is_installed(system)

    def test_binary_module_is_signed_and_keeps_off_a_vendors_stack(self, system):
        release = system.kernel.release
        system.run(f"dpkg-deb --raw-extract build/rpcrdma-modules-{release}_*_amd64.deb /binary")
        module = f"/binary/usr/lib/modules/{release}/updates/rpcrdma.ko"
        assert system.run(f"modinfo -F signer {module}") == "site"
        system.run("/binary/DEBIAN/preinst install")
        foreign = f"{system.kernel.modules}/updates/ib_core.ko"
        result = system.attempt(f"""
            trap 'rm {foreign}; depmod {release}' EXIT
            xzcat $(modinfo -k {release} -n ib_core) | sed s/intree=Y/vendor=Y/ >{foreign}
            depmod {release}
            /binary/DEBIAN/preinst install
        """)
        assert result.returncode != 0 and "vendor's RDMA stack" in result.stdout

    def test_removal_brings_c_back(self, system):
        system.run("dpkg --remove rpcrdma-dkms rpcrdmactl")
        system.check_c_is_back()
        assert system.run("dkms status; find /usr/{src,sbin} -maxdepth 1 -name 'rpcrdma*'") == ""
        assert "rpcrdma" not in add_kernel(system, system.kernel.release)


def test_rpm_packages_pass_rpmlint_and_install(machine):
    system = machine("stable")
    system.run(f"""
        make rpm KDIR={system.kernel.headers}
        echo "%kernel_release {system.kernel.release}" >~/.rpmmacros
        echo "%_sourcedir $PWD/packaging" >>~/.rpmmacros
    """)
    report = system.run(
        "rpmlint --rpmlintrc packaging/rpcrdma.rpmlintrc packaging/*.spec build/*.rpm"
    )
    assert "2 packages and 1 specfiles checked; 0 errors, 0 warnings" in report, report

    # This machine's other packages are not RPMs.
    system.run("rpm --install --nodeps build/*.rpm")
    assert system.module("version") == f"{VERSION}-rust"
    assert "doctor" in system.run("/usr/sbin/rpcrdmactl --help")
    check_monitoring_is_installed(system)
    system.run(f"rpm --erase rpcrdmactl kmod-rpcrdma-{system.kernel.release}")
    system.check_c_is_back()
