# SPDX-License-Identifier: GPL-2.0
#
# Define kernel_release and kdir to build for another kernel than the running one, and ofa_dir for
# a vendor's RDMA stack. SIGN_KEY and SIGN_CERT in the environment sign the module.
%{!?kernel_release: %global kernel_release %(uname -r)}
%{!?kdir: %global kdir /usr/src/kernels/%{kernel_release}}
%global kmod kmod-rpcrdma-%{kernel_release}
%global settings KDIR=%{kdir} %{?ofa_dir:OFA_DIR=%{ofa_dir}}

# Taking debugging information out would break the module's signature.
%global debug_package %{nil}

Name:           rpcrdma
Version:        0.1.0
Release:        1%{?dist}
Summary:        NFS over RDMA transport in Rust
License:        GPL-2.0-only AND (Apache-2.0 OR MIT)
Group:          System Environment/Kernel
Source0:        %{name}-%{version}.tar.gz
Source1:        modules-changed
Source2:        refuse-foreign-stack

BuildRequires:  bindgen-cli >= 0.71
BuildRequires:  cargo
BuildRequires:  gcc
BuildRequires:  kernel-devel-uname-r = %{kernel_release}
BuildRequires:  kmod
BuildRequires:  make
BuildRequires:  rdma-core-devel
BuildRequires:  rust >= 1.85
BuildRequires:  rust-src
BuildRequires:  rust-syn-devel

%description
A replacement for the kernel's NFS over RDMA module, and a tool for it.

%package -n %{kmod}
Summary:        NFS over RDMA transport in Rust, for one kernel
Group:          System Environment/Kernel
Requires:       kernel-uname-r = %{kernel_release}
Requires(pre):  kmod
Requires(post): kmod
Requires(postun): kmod
Requires:       procps-ng
Recommends:     rpcrdmactl

%description -n %{kmod}
A replacement for the kernel's NFS over RDMA module, for clients and servers.
Removing this package brings the kernel's own module back.

%package -n rpcrdmactl
Summary:        Show and diagnose NFS over RDMA connections
Group:          Applications/System

%description -n rpcrdmactl
Lists the connections of NFS over RDMA, shows their live rates, and finds out
why a mount fails.

%prep
%setup -q

%build
make %{?_smp_mflags} module tool %{settings}

%install
mkdir -p %{buildroot}%{_prefix}/lib/dracut/dracut.conf.d
ln -s usr/lib %{buildroot}/lib
make install DESTDIR=%{buildroot} PREFIX=%{_prefix} %{settings}
rm %{buildroot}/lib
strip %{buildroot}%{_prefix}/sbin/rpcrdmactl

%check
%{buildroot}%{_prefix}/sbin/rpcrdmactl --help

%if %{undefined ofa_dir}
%pre -n %{kmod}
set -- %{kernel_release}
%include %{SOURCE2}
%endif

%post -n %{kmod}
set -- %{kernel_release}
%include %{SOURCE1}

%postun -n %{kmod}
set -- %{kernel_release}
%include %{SOURCE1}

%files -n %{kmod}
%license COPYING vendor/LICENSES/MIT
%doc README.md CHANGELOG.md
%{_prefix}/lib/modules/%{kernel_release}/updates/rpcrdma.ko
%{_prefix}/lib/modprobe.d/zz-rpcrdma-*.conf
%{_prefix}/lib/dracut/dracut.conf.d/rpcrdma-*.conf

%files -n rpcrdmactl
%license COPYING
%{_prefix}/sbin/rpcrdmactl
%{_mandir}/man8/rpcrdmactl.8*
%{_datadir}/bash-completion/completions/rpcrdmactl
%{_datadir}/rpcrdmactl
%{_prefix}/lib/systemd/system/rpcrdma-metrics.service
%{_prefix}/lib/systemd/system/rpcrdma-metrics.timer
%{_prefix}/lib/systemd/system/rpcrdma-rails.service
%{_prefix}/lib/systemd/system/remote-fs.target.wants/rpcrdma-rails.service

%changelog
* Thu Dec 31 2026 The rpcrdma developers <rpcrdma@example.org> - 0.1.0-1
- See CHANGELOG.md.
