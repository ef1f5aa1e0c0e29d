# SPDX-License-Identifier: GPL-2.0

# `make clean` reads this file without the kernel's configuration.
ifdef CONFIG_CC_VERSION_TEXT
ifneq ($(VERSION).$(PATCHLEVEL),7.3)
$(error rpcrdma needs Linux 7.3, and this tree is Linux $(VERSION).$(PATCHLEVEL))
endif
ifndef CONFIG_RUST
$(error rpcrdma needs a kernel with CONFIG_RUST=y, and this one was built without Rust)
endif
ifeq ($(wildcard $(objtree)/rust/libkernel.rmeta),)
$(error rpcrdma needs the kernel's Rust metadata, and $(objtree)/rust lacks it: run 'make modules_prepare' in the kernel's source with its .config)
endif
$(foreach option,SUNRPC INFINIBAND INFINIBAND_ADDR_TRANS,$(if $(CONFIG_$(option)),, \
	$(error rpcrdma needs a kernel with CONFIG_$(option))))
endif

obj-m := rpcrdma.o
rpcrdma-y := rust/rpcrdma.o rust/os/shims.o

# The kernel's own bindgen rule is private to rust/Makefile. Of the C flags,
# libclang gets only those that bear on declarations and layout.
rpcrdma-bindgen-target = $(or $(filter --target=%,$(KBUILD_CPPFLAGS)),--target=$(shell $(CC) -dumpmachine))
rpcrdma-bindgen-cflags = $(rpcrdma-bindgen-target) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -O% -std=% -m64 -m%-endian -fms-% -funsigned-char -fshort-wchar, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	$(modname_flags) $(basename_flags) $(modfile_flags) -DMODULE -D__BINDGEN__ \
	-fno-builtin -w -Wp,-MMD,$(depfile)

quiet_cmd_rpcrdma_bindgen = BINDGEN $@
      cmd_rpcrdma_bindgen = $(BINDGEN) $< -o $@ \
	$$(sed '/^\#/d' $(src)/rust/os/bindgen_parameters) -- $(rpcrdma-bindgen-cflags)

targets += rust/os/bindings_generated.rs
$(obj)/rust/os/bindings_generated.rs: $(src)/rust/os/shims.c $(src)/rust/os/bindgen_parameters FORCE
	$(call if_changed_dep,rpcrdma_bindgen)

$(obj)/rust/rpcrdma.o: $(obj)/rust/os/bindings_generated.rs
$(obj)/rust/rpcrdma.o: export RPCRDMA_BINDINGS = $(abspath $(obj)/rust/os/bindings_generated.rs)
