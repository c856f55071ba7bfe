# Tests, lint, demo and benchmarks. The top Makefile includes this file.
#
# Each target provisions first and builds in a second make, because this one may have asked
# pkg-config and pg_config before they were installed.

PROVISION := PG_CONFIG='$(PG_CONFIG)' tests/harness/provision.sh
WALFERRY_BIN ?= $(BUILD)/walferry
PYTHON := PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN='$(WALFERRY_BIN)' PYTHONPATH=tests \
	PYTHONPYCACHEPREFIX=$(CURDIR)/build/pycache build/venv/bin/python
PYTEST := $(PYTHON) -m pytest -c tests/pytest.ini
RUFF := build/venv/bin/ruff
SHELL_SCRIPTS = .ci/run $(shell find tests docs -name '*.sh')

# Tests mostly wait on other processes, so two workers pay even on two cores.
TEST_JOBS ?= 2
PYTEST_ARGS ?=
BENCH_ARGS ?=

.PHONY: provision test test-all lint demo bench test-broker

provision:
	@$(PROVISION)

test: provision
	@$(MAKE) --no-print-directory -j$$(nproc) daemon plugin unit
	$(PYTEST) -n $(TEST_JOBS) -m 'not slow' $(PYTEST_ARGS)

test-all: provision
	@$(MAKE) --no-print-directory -j$$(nproc) daemon plugin unit
	$(PYTEST) -n $(TEST_JOBS) $(PYTEST_ARGS)

lint:
	@$(PROVISION) lint
	@$(MAKE) --no-print-directory -j$$(nproc) lint-c
	$(RUFF) check
	$(RUFF) format --check
	shellcheck $(SHELL_SCRIPTS)

demo: provision
	@$(MAKE) --no-print-directory -s daemon plugin
	@$(PYTHON) -m harness.demo $(if $(filter-out 0,$(KEEP)),--keep)

bench: provision
	@$(MAKE) --no-print-directory -s daemon plugin build/bench/drain
	@$(PYTHON) -m bench $(BENCH_ARGS)

build/bench/drain: tests/bench/drain.c
	@mkdir -p $(@D)
	$(CC) -std=c11 -O2 -Wall -Wextra -o $@ $< $$(pkg-config --cflags --libs libpq)

test-broker: provision
	@$(PYTHON) -m harness.serve
