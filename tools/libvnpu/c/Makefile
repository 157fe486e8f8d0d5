# SPDX-License-Identifier: MIT
#
# Installs the C API from a built checkout, and builds programs against what it installed.

TOP := ../../..
BUILT := $(TOP)/target/release
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(TOP)/Cargo.toml)

PREFIX ?= /usr/local
ROOT := $(DESTDIR)$(PREFIX)
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -Wall -Wextra -Wpedantic -Werror

install:
	install -d "$(ROOT)/include" "$(ROOT)/lib/pkgconfig"
	install -m 644 include/vnpu.h "$(ROOT)/include"
	$(BUILT)/vnpu-commands-header > "$(ROOT)/include/vnpu_commands.h"
	install -m 644 $(BUILT)/libvnpu.so "$(ROOT)/lib/libvnpu.so.0"
	ln -sf libvnpu.so.0 "$(ROOT)/lib/libvnpu.so"
	sed 's/@VERSION@/$(VERSION)/' vnpu.pc.in > "$(ROOT)/lib/pkgconfig/vnpu.pc"

# The test and the example, in PREFIX/bin. Asking from ROOT keeps its path out of the flags.
programs: install
	install -d "$(ROOT)/bin"
	cd "$(ROOT)" && flags=$$($(PKG_CONFIG) --cflags --libs lib/pkgconfig/vnpu.pc) && \
	for source in tests/api examples/add; do \
		$(CC) $(CFLAGS) "$(CURDIR)/$$source.c" $$flags '-Wl,-rpath,$$ORIGIN/../lib' \
			-o "bin/$${source#*/}" || exit; \
	done

.PHONY: install programs
