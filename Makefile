# SPDX-License-Identifier: MIT
#
# The front door. Each target sets up whatever it needs; Documentation/getting-started.rst says how.
# Kbuild, beside this file, builds the module.

ifeq ($(shell command -v python3),)
$(error python3 is missing. Install it once: sudo apt-get install python3-venv)
endif

BUILD := scripts/build.py
PREFIX ?= /usr/local

all: ## the module for the stock kernel, and the tools; with KDIR=TREE, only the module, for TREE
ifdef KDIR
	@$(BUILD) module-for "$(KDIR)"
else
	@$(BUILD) all
endif

demo: ## boot a guest on each back end, run real work, and print what happened
	@$(BUILD) demo

test: ## run every test; SUITE="NAME..." runs only those suites
	@$(BUILD) test $(SUITE)

soak: ## stress the driver for DURATION seconds, from SEED; PARTS="NAME..." runs only those
	@$(BUILD) soak $(PARTS) $(DURATION:%=--seconds %) $(SEED:%=--seed %)

bench: ## run every benchmark beside its baseline
	@$(BUILD) bench $(BENCH)

piglit: ## run piglit's OpenCL tests beside PoCL; TESTS="PATTERN..." runs only those
	@set -f; $(BUILD) piglit $(TESTS)

clblast: ## run CLBlast's tests on the OpenCL driver; TESTS="PATTERN..." runs only those
	@set -f; $(BUILD) clblast $(TESTS)

models: ## export published models with their usual tools, and test them; MATCH=... is pytest's -k
	@$(BUILD) models $(if $(MATCH),--match "$(MATCH)")

fuzz: ## fuzz each parser for TIME seconds (default 60); FUZZ="NAME..." runs only those
	@$(BUILD) fuzz $(if $(TIME),--time "$(TIME)") $(FUZZ)

sanitize: ## run the shared crates' tests under AddressSanitizer
	@$(BUILD) sanitize

miri: ## run every command and some kernels through the chip's model under Miri
	@$(BUILD) miri

lint: ## run every linter; LINTERS="NAME..." runs only those
	@$(BUILD) lint $(LINTERS)

docs: ## build the manual into target/html
	@$(BUILD) lint sphinx

dist: ## build a wheel that holds the tools and a guest, into target/dist
	@$(BUILD) dist

install: ## install what `make` built, into PREFIX; with KDIR=TREE, the module built for TREE
ifdef KDIR
	@$(BUILD) install-module "$(KDIR)"
else
	@$(BUILD) install "$(PREFIX)"
endif

clean: ## remove this checkout's build output, and keep the cache
	$(RM) -r target

help: ## list the targets
	@sed -En 's/^([a-z]+): ## /make \1\t/p' Makefile | expand -t 14

.PHONY: all demo test soak piglit clblast bench lint docs dist install clean help
.PHONY: models fuzz sanitize miri
.NOTPARALLEL:
