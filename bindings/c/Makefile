# Builds and installs the library for C and C++: make -C bindings/c install PREFIX=$HOME/.local
# docs/c.md lists the variables.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
ULLAGE_PROFILE ?= release

root := ../..
target_dir := $(or $(CARGO_TARGET_DIR),$(root)/target)
built := $(target_dir)/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(ULLAGE_PROFILE))
archive := $(built)/libullage-sealed.a
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(root)/Cargo.toml)
system_libraries := -lpthread -lm -ldl -lrt -lutil
cross_options := $(if $(CARGO_BUILD_TARGET),--target $(CARGO_BUILD_TARGET) \
	$(if $(CROSS_COMPILE),--config 'target.$(CARGO_BUILD_TARGET).linker="$(CROSS_COMPILE)gcc"'))
# The shell leaves a tilde after `PREFIX=` alone, unless it is bash.
lib := $(DESTDIR)$(if $(filter ~/%,$(firstword $(LIBDIR))),$(HOME)$(LIBDIR:~%=%),$(LIBDIR))
inc := $(DESTDIR)$(if $(filter ~/%,$(firstword $(INCLUDEDIR))),$(HOME)$(INCLUDEDIR:~%=%),$(INCLUDEDIR))

# The package files find the rest from their own place, so the tree can be moved.
fill_in = sed -e 's|@VERSION@|$(version)|' -e 's|@SYSTEM_LIBRARIES@|$(system_libraries)|' \
	-e "s|@LIB_TO_INCLUDE@|$$(realpath --relative-to="$(lib)" "$(inc)")|" $(1).in >"$(lib)/$(2)/$(1)" \
	&& chmod 644 "$(lib)/$(2)/$(1)"

.PHONY: all install
all: $(archive)

# Cargo's archive also defines zstd, ring and Rust's runtime, which would clash with a program's own.
# So it is linked into one object in which only our exports stay global.
$(archive): Makefile $(shell find $(root)/src $(root)/build.rs $(root)/Cargo.* -type f)
	cargo build --manifest-path $(root)/Cargo.toml --target-dir "$(target_dir)" --locked --lib \
		--profile $(ULLAGE_PROFILE) $(cross_options)
	work=$$(mktemp -d "$(built)/sealing-XXXXXX") && trap 'rm -r "$$work"' EXIT && \
	$(CROSS_COMPILE)nm --dynamic --defined-only "$(built)/libullage.so" | awk '{print $$3}' >"$$work/exports" && \
	$(CROSS_COMPILE)ld -r --gc-sections --force-group-allocation --strip-debug \
		$$(sed 's/^/--undefined=/' "$$work/exports") "$(built)/libullage.a" -o "$$work/ullage.o" && \
	$(CROSS_COMPILE)objcopy --keep-global-symbols="$$work/exports" \
		--remove-section=.llvmbc --remove-section=.llvmcmd "$$work/ullage.o" && \
	$(CROSS_COMPILE)ar rcs "$$work/libullage.a" "$$work/ullage.o" && \
	chmod 644 "$$work/libullage.a" && mv "$$work/libullage.a" "$@"

install: all
	install -d "$(lib)/pkgconfig" "$(lib)/cmake/ullage" "$(inc)/ullage"
	install -m 755 "$(built)/libullage.so" "$(lib)/libullage.so.1"
	ln -sf libullage.so.1 "$(lib)/libullage.so"
	install -m 644 "$(archive)" "$(lib)/libullage.a"
	install -m 644 $(root)/include/*.h $(root)/include/*.hpp "$(inc)"
	install -m 644 $(root)/include/ullage/*.hpp "$(inc)/ullage"
	@$(call fill_in,ullage.pc,pkgconfig)
	@$(call fill_in,ullage-static.pc,pkgconfig)
	@$(call fill_in,ullage-config.cmake,cmake/ullage)
	@$(call fill_in,ullage-config-version.cmake,cmake/ullage)
