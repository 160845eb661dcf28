# Builds and installs the drop-in for Apache's C client: make -C bindings/librocketmq install PREFIX=$HOME/.local
# docs/librocketmq.md lists the variables.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
ULLAGE_PROFILE ?= release
CXXFLAGS ?= -O2

root := ../..
target_dir := $(or $(CARGO_TARGET_DIR),$(root)/target)
built := $(target_dir)/$(patsubst dev,debug,$(ULLAGE_PROFILE))
BUILD ?= $(built)/librocketmq
CORE ?= $(built)/libullage.a
objects := $(patsubst src/%.cpp,$(BUILD)/%.o,$(wildcard src/*.cpp))
official_headers := CBatchMessage CCommon CErrorMessage CMQException CMessage CMessageExt CMessageQueue \
	CProducer CPullConsumer CPullResult CPushConsumer CSendResult CTransactionStatus
# The shell leaves a tilde after `PREFIX=` alone, unless it is bash.
staged = $(DESTDIR)$(if $(filter ~/%,$(firstword $(1))),$(HOME)$(1:~%=%),$(1))
lib := $(call staged,$(LIBDIR))
inc := $(call staged,$(INCLUDEDIR))/rocketmq

.PHONY: all install
all: $(BUILD)/librocketmq.so

ifeq ($(origin CORE),file)
$(CORE): $(shell find $(root)/src $(root)/build.rs $(root)/Cargo.* -type f)
	cargo build --manifest-path $(root)/Cargo.toml --target-dir "$(target_dir)" --locked --lib --profile $(ULLAGE_PROFILE)
endif

$(BUILD)/%.o: src/%.cpp Makefile $(wildcard *.h src/*.hpp $(root)/include/ullage.h $(root)/include/ullage/*.hpp)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -fPIC -pthread -Wall -Wextra $(CXXFLAGS) -I. -I$(root)/include -c $< -o $@

# Its threads outlive a dlclose, so it is never unloaded.
$(BUILD)/librocketmq.so: $(objects) $(CORE) exports.map
	$(CXX) -shared -pthread -o $@ $(objects) $(CORE) -lm -ldl -lrt -lutil $(LDFLAGS) \
		-Wl,-soname,librocketmq.so,--version-script=exports.map,--exclude-libs,ALL \
		-Wl,--gc-sections,--strip-debug,-z,defs,-z,nodelete

install: all
	install -d "$(lib)" "$(inc)"
	install -m 755 $(BUILD)/librocketmq.so "$(lib)"
	install -m 644 librocketmq.h "$(inc)"
	for name in $(official_headers); do \
		echo '#include "librocketmq.h"' | install -m 644 /dev/stdin "$(inc)/$$name.h" || exit; \
	done
