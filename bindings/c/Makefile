# Builds and installs the library for C and C++: make -C bindings/c install PREFIX=$HOME/.local
# docs/c.md lists the variables.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
ULLAGE_PROFILE ?= release
LD = $(CROSS_COMPILE)ld
AR = $(CROSS_COMPILE)ar
OBJCOPY = $(CROSS_COMPILE)objcopy

root := ../..
target_dir := $(or $(CARGO_TARGET_DIR),$(root)/target)
built := $(or $(ULLAGE_BUILT),$(target_dir)/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(ULLAGE_PROFILE)))
archive := $(built)/libullage-sealed.a
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(root)/Cargo.toml)
strip := $(if $(filter dev,$(ULLAGE_PROFILE)),,--strip-unneeded)
cross_options := $(if $(CARGO_BUILD_TARGET),--target $(CARGO_BUILD_TARGET) \
	$(if $(CROSS_COMPILE),--config 'target.$(CARGO_BUILD_TARGET).linker="$(CROSS_COMPILE)gcc"'))
# The shell leaves a tilde after `PREFIX=` alone, unless it is bash.
lib := $(DESTDIR)$(if $(filter ~/%,$(firstword $(LIBDIR))),$(HOME)$(LIBDIR:~%=%),$(LIBDIR))
inc := $(DESTDIR)$(if $(filter ~/%,$(firstword $(INCLUDEDIR))),$(HOME)$(INCLUDEDIR:~%=%),$(INCLUDEDIR))

# `shared` and `import` are the files that a program loads and links with, from LIBDIR.
ifneq ($(findstring windows,$(CARGO_BUILD_TARGET)),)
system := windows
shared := ../bin/ullage.dll
import := libullage.dll.a
else ifneq ($(findstring darwin,$(CARGO_BUILD_TARGET)),)
system := macos
shared := libullage.dylib
soname := @rpath/$(shared)
else
system := linux
shared := libullage.so.1
soname := $(shared)
system_libraries := -lpthread -lm -ldl -lrt -lutil
endif

# The package files find the rest from their own place, so the tree can be moved.
fill_in = sed -e 's|@VERSION@|$(version)|' -e 's|@SYSTEM_LIBRARIES@|$(system_libraries)|' \
	-e 's|@SHARED@|$(shared)|' -e 's|@SONAME@|$(soname)|' -e 's|@IMPORT@|$(import)|' \
	-e "s|@LIB_TO_INCLUDE@|$$(realpath --relative-to="$(lib)" "$(inc)")|" $(1).in >"$(lib)/$(2)/$(1)" \
	&& chmod 644 "$(lib)/$(2)/$(1)"

.PHONY: all install install-common install-linux install-macos install-windows
all: $(archive)

# Cargo's archive also defines zstd, ring and Rust's runtime, which would clash with a program's own.
# So it is linked into one object in which only our exports stay global.
$(archive): Makefile $(if $(ULLAGE_BUILT),$(built)/libullage.a,$(shell find $(root)/src $(root)/build.rs $(root)/Cargo.* -type f))
ifndef ULLAGE_BUILT
	cargo build --manifest-path $(root)/Cargo.toml --target-dir "$(target_dir)" --locked --lib \
		--profile $(ULLAGE_PROFILE) $(cross_options)
endif
	work=$$(mktemp -d "$(built)/sealing-XXXXXX") && trap 'rm -r "$$work"' EXIT && \
	$(CROSS_COMPILE)nm --dynamic --defined-only "$(built)/libullage.so" | awk '{print $$3}' >"$$work/exports" && \
	$(LD) -r --gc-sections --force-group-allocation --strip-debug \
		$$(sed 's/^/--undefined=/' "$$work/exports") "$(built)/libullage.a" -o "$$work/ullage.o" && \
	$(OBJCOPY) --keep-global-symbols="$$work/exports" $(strip) \
		--remove-section=.llvmbc --remove-section=.llvmcmd "$$work/ullage.o" && \
	$(AR) rcs "$$work/libullage.a" "$$work/ullage.o" && \
	chmod 644 "$$work/libullage.a" && mv "$$work/libullage.a" "$@"

install: install-$(system)

install-common:
	install -d "$(lib)/pkgconfig" "$(lib)/cmake/ullage" "$(inc)/ullage"
	install -m 644 $(root)/include/*.h $(root)/include/*.hpp "$(inc)"
	install -m 644 $(root)/include/ullage/*.hpp "$(inc)/ullage"
	@$(call fill_in,ullage.pc,pkgconfig)
	@$(call fill_in,ullage-config.cmake,cmake/ullage)
	@$(call fill_in,ullage-config-version.cmake,cmake/ullage)

install-linux: all install-common
	install -m 755 "$(built)/libullage.so" "$(lib)/$(shared)"
	$(if $(strip),$(OBJCOPY) $(strip) "$(lib)/$(shared)")
	ln -sf $(shared) "$(lib)/libullage.so"
	install -m 644 "$(archive)" "$(lib)/libullage.a"
	@$(call fill_in,ullage-static.pc,pkgconfig)

# These two are made on Linux, from ULLAGE_BUILT. Their linkers there cannot seal an archive, so they get none.
install-macos: install-common
	install -m 755 "$(built)/libullage.dylib" "$(lib)"

install-windows: install-common
	install -D -m 755 "$(built)/ullage.dll" "$(lib)/$(shared)"
	install -m 644 "$(built)/$(import)" "$(lib)"
