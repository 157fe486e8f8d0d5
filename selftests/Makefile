# SPDX-License-Identifier: GPL-2.0
#
# Builds each NAME_test.c into a static program, against the harness in a kernel's source tree:
#
#   make KSRC=/path/to/linux [OUTPUT=dir] [install INSTALL_PATH=dir]

ifeq ($(KSRC),)
$(error Set KSRC to a Linux source tree, which has the kselftest harness)
endif

OUTPUT ?= $(abspath ../target/selftests)
INSTALL_PATH ?= $(OUTPUT)/kselftest_install
HARNESS := $(KSRC)/tools/testing/selftests

CFLAGS += -O1 -g -Wall -Werror -pthread
CPPFLAGS += -D_GNU_SOURCE= -D_FILE_OFFSET_BITS=64 -I../uapi -isystem $(HARNESS)
CPPFLAGS += -idirafter $(KSRC)/tools/include
LDFLAGS += -static

HEADERS := $(wildcard *.h lib/*.h ../uapi/*.h)
LIB_64 := $(patsubst lib/%.c,$(OUTPUT)/lib/%.64.o,$(wildcard lib/*.c))
LIB_32 := $(LIB_64:.64.o=.32.o)
STRESS := $(patsubst %.c,$(OUTPUT)/%.64.o,$(wildcard stress/*.c))
# These also run as 32-bit programs, which lay structures out by other rules.
COMPAT := abi
TESTS := $(basename $(wildcard *_test.c)) $(COMPAT:%=%_32_test)
PROGRAMS := $(addprefix $(OUTPUT)/,$(sort $(TESTS)))

all: $(PROGRAMS)

$(STRESS): $(wildcard stress/*.h)
$(OUTPUT)/stress_test: $(STRESS)

$(OUTPUT)/%.64.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -c $< -o $@

$(OUTPUT)/%.32.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) -m32 $(CFLAGS) $(CPPFLAGS) -c $< -o $@

$(OUTPUT)/%_32_test: %_test.c $(LIB_32) $(HEADERS)
	$(CC) -m32 $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $< $(LIB_32) -o $@

$(OUTPUT)/%_test: %_test.c $(LIB_64) $(HEADERS)
	$(CC) $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $< $(filter %.o,$^) -o $@

# The layout of the kernel's own "make kselftest-install", with one collection.
install: all
	install -D -t $(INSTALL_PATH)/vnpu $(PROGRAMS)
	install -m 644 -t $(INSTALL_PATH)/vnpu config settings
	install -D -t $(INSTALL_PATH)/kselftest $(wildcard $(HARNESS)/kselftest/*)
	install -t $(INSTALL_PATH) $(HARNESS)/run_kselftest.sh
	printf 'vnpu:%s\n' $(notdir $(PROGRAMS)) > $(INSTALL_PATH)/kselftest-list.txt

clean:
	$(RM) $(PROGRAMS) $(LIB_64) $(LIB_32) $(STRESS)

.PHONY: all install clean
.SECONDARY:
.DELETE_ON_ERROR:
