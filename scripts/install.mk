# SPDX-License-Identifier: GPL-2.0
#
# Installing, packaging and grafting. docs/install.md describes the variables.

PREFIX ?= /usr/local
INSTALL_MOD_PATH ?= $(DESTDIR)
CARGO ?= cargo

TOOL_BUILT := build/tool/release/rpcrdmactl
TOOL_PROGRAM = $(DESTDIR)$(PREFIX)/sbin/rpcrdmactl
TOOL_MANUAL = $(DESTDIR)$(PREFIX)/share/man/man8/rpcrdmactl.8
TOOL_COMPLETION = $(DESTDIR)$(PREFIX)/share/bash-completion/completions/rpcrdmactl
TOOL_ALERTS = $(DESTDIR)$(PREFIX)/share/rpcrdmactl/alerts.yml
UNITS = $(DESTDIR)$(PREFIX)/lib/systemd/system
TOOL_UNITS := rpcrdma-rails.service rpcrdma-metrics.service rpcrdma-metrics.timer
TOOL_WANTED = $(UNITS)/remote-fs.target.wants/rpcrdma-rails.service

.PHONY: tool install install-module install-tool uninstall deb rpm graft ungraft

tool: $(TOOL_BUILT) ## Build rpcrdmactl

# A file rule, so that `sudo make install` needs no cargo once its user has built this.
$(TOOL_BUILT): rust/proto/rails/line.rs \
		$(shell find tools/rpcrdmactl -name target -prune -o -type f -print 2>/dev/null)
	@command -v $(CARGO) >/dev/null || { \
		echo 'rpcrdmactl needs cargo, libibverbs-dev and librdmacm-dev. Install them, or' \
			'run make install-module.' >&2; \
		exit 1; }
	$(CARGO) build --release --locked --manifest-path tools/rpcrdmactl/Cargo.toml \
		--target-dir build/tool
	@touch $@

# Both are built before either is installed.
install: module tool install-tool install-module ## Install the module for KDIR's kernel, and rpcrdmactl

install-module: module ## Install the module alone
	@scripts/install-module add '$(KDIR)' '$(INSTALL_MOD_PATH)'

install-tool: tool ## Install rpcrdmactl alone
	install -D -m 755 $(TOOL_BUILT) '$(TOOL_PROGRAM)'
	install -D -m 644 tools/rpcrdmactl/rpcrdmactl.8 '$(TOOL_MANUAL)'
	$(TOOL_BUILT) completion bash | install -D -m 644 /dev/stdin '$(TOOL_COMPLETION)'
	install -D -m 644 packaging/prometheus/alerts.yml '$(TOOL_ALERTS)'
	install -D -m 644 -t '$(UNITS)' $(addprefix packaging/,$(TOOL_UNITS))
	install -d "$$(dirname '$(TOOL_WANTED)')"
	ln -sf ../rpcrdma-rails.service '$(TOOL_WANTED)'

uninstall: ## Remove both, which brings the kernel's C module back
	rm -f '$(TOOL_PROGRAM)' '$(TOOL_MANUAL)' '$(TOOL_COMPLETION)' '$(TOOL_ALERTS)' '$(TOOL_WANTED)' \
		$(foreach unit,$(TOOL_UNITS),'$(UNITS)/$(unit)')
	@rmdir "$$(dirname '$(TOOL_ALERTS)')" 2>/dev/null || true
	@scripts/install-module remove '$(KDIR)' '$(INSTALL_MOD_PATH)'

NAMES_KERNEL = $(filter-out file,$(origin KDIR))

deb: $(if $(NAMES_KERNEL),module) ## Build rpcrdma-dkms and rpcrdmactl in build/, and with KDIR= a binary module package
	@scripts/build-deb
	$(if $(NAMES_KERNEL),@scripts/build-module-deb '$(KDIR)')

rpm: ## Build RPM packages of the module for KDIR's kernel, and of rpcrdmactl, in build/
	@scripts/build-rpm '$(KDIR)'

graft: ## Add the module to the kernel source at KSRC, under a Kconfig option
	@scripts/graft add '$(KSRC)'

ungraft: ## Take it out again
	@scripts/graft remove '$(KSRC)'
