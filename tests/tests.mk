# Tests, lint, demo and benchmarks. The top Makefile includes this file.
#
# Each target provisions first and builds in a second make, because this one may have asked
# pkg-config and pg_config before they were installed.

PROVISION := PG_CONFIG='$(PG_CONFIG)' tests/harness/provision.sh
WALFERRY_BIN ?= $(BUILD)/walferry
BARE_PYTHON := PYTHONPATH=tests PYTHONPYCACHEPREFIX=$(CURDIR)/build/pycache build/venv/bin/python
PYTHON := PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN='$(WALFERRY_BIN)' $(BARE_PYTHON)
PYTEST_MODULE := -m pytest -c tests/pytest.ini
PYTEST := $(PYTHON) $(PYTEST_MODULE)
RUFF := build/venv/bin/ruff
SHELL_SCRIPTS = .ci/run $(shell find tests docs consumer -name '*.sh' -o -name '*.bash' -o -path '*/debian/p*')

# Tests mostly wait on other processes, so two workers pay even on two cores.
TEST_JOBS ?= 2
PYTEST_ARGS ?=
BENCH_ARGS ?=

# A path of this form is a server from conda-forge, which is installed when it is first needed.
CONDA_PG_CONFIG := build/servers/%/bin/pg_config
PG_MAJORS ?= 14 15 16 17 18
PG_CONFIGS ?= $(PG_MAJORS:%=$(CONDA_PG_CONFIG))

CONDA_LIBRDKAFKA := build/servers/librdkafka
LIBRDKAFKA_PREFIX ?= $(CONDA_LIBRDKAFKA)

SANITIZE := -fsanitize=undefined -fno-sanitize-recover=all
SANITIZED_CFLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=address $(SANITIZE)

SEED ?= 1
FAULTS ?= 200
CHAOS_SET ?=

SOAK_SECONDS ?= 1200

FUZZ_RUNS ?= 100000
FUZZ_SECONDS ?=
FUZZ_LIMIT = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-runs=$(FUZZ_RUNS) -seed=1)

.PHONY: provision servers test test-all test-versions test-sanitized fuzz fuzz-seeds
.PHONY: daemon-librdkafka test-librdkafka
.PHONY: provision-all chaos soak lint demo bench bench-tools test-broker

provision:
	@$(PROVISION)

# With what only the slow tests need.
provision-all:
	@$(PROVISION) all

test: provision
	@$(MAKE) --no-print-directory -j$$(nproc) daemon plugin unit
	$(PYTEST) -n $(TEST_JOBS) -m 'not slow' $(PYTEST_ARGS)

test-all: provision servers
	@$(MAKE) --no-print-directory -j$$(nproc) unit
	@$(MAKE) --no-print-directory test-versions
	@$(MAKE) --no-print-directory test-sanitized
	@$(MAKE) --no-print-directory test-librdkafka
	@$(MAKE) --no-print-directory soak

servers:
	@tests/harness/servers.sh $(patsubst $(CONDA_PG_CONFIG),%,$(filter $(CONDA_PG_CONFIG),$(PG_CONFIGS)))

# Goes on after a failure, since which versions fail says much about the cause.
# Only the slow tests need Go and Debezium.
test-versions: $(if $(findstring not slow,$(PYTEST_ARGS)),provision,provision-all) servers
	$(if $(strip $(PG_CONFIGS)),,$(error PG_CONFIGS is empty: list the pg_config of each server))
	@$(MAKE) --no-print-directory -j$$(nproc) daemon
	@failed=; for server in $(PG_CONFIGS); do \
		echo "== $$server" && $$server --version && \
		$(MAKE) --no-print-directory -j$$(nproc) plugin PG_CONFIG=$$server && \
		PG_CONFIG=$$server WALFERRY_BIN='$(WALFERRY_BIN)' $(BARE_PYTHON) $(PYTEST_MODULE) \
			-n $(TEST_JOBS) $(PYTEST_ARGS) || failed="$$failed $$server"; \
	done; \
	[ -z "$$failed" ] || { echo "failed with:$$failed" >&2; exit 1; }

# The plugin gets UBSan alone: AddressSanitizer would need a server that was built with it.
# The harness installs the plugin with a make of its own, which finds these in the environment.
SANITIZED_PLUGIN := BUILD=build/sanitized PLUGIN_CFLAGS='$(SANITIZE)'

test-sanitized: provision-all
	@$(MAKE) --no-print-directory -j$$(nproc) BUILD=build/sanitized CFLAGS='$(SANITIZED_CFLAGS)' \
		daemon unit
	@$(MAKE) --no-print-directory -j$$(nproc) $(SANITIZED_PLUGIN) plugin
	$(SANITIZED_PLUGIN) PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN=build/sanitized/walferry \
		$(BARE_PYTHON) $(PYTEST_MODULE) -n $(TEST_JOBS) $(PYTEST_ARGS)

# An RPATH, unlike a RUNPATH, also holds for libpq, which so loads the newer OpenSSL that this
# librdkafka needs. A process has room for only one.
OTHER_LIBS = $(abspath $(LIBRDKAFKA_PREFIX))/lib
OTHER_LIBRDKAFKA = BUILD=build/librdkafka CPPFLAGS='-isystem $(LIBRDKAFKA_PREFIX)/include' \
	LDFLAGS='-L$(OTHER_LIBS) -Wl,-rpath,$(OTHER_LIBS),--disable-new-dtags'

daemon-librdkafka:
	@$(if $(filter $(CONDA_LIBRDKAFKA),$(LIBRDKAFKA_PREFIX)),tests/harness/servers.sh librdkafka)
	@$(MAKE) --no-print-directory -j$$(nproc) $(OTHER_LIBRDKAFKA) daemon

test-librdkafka: provision-all
	@$(MAKE) --no-print-directory daemon-librdkafka
	@$(MAKE) --no-print-directory -j$$(nproc) $(OTHER_LIBRDKAFKA) unit
	PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN=build/librdkafka/walferry \
		$(BARE_PYTHON) $(PYTEST_MODULE) -n $(TEST_JOBS) $(PYTEST_ARGS)

# Through the environment, so that a setting may hold quotes.
chaos: export WALFERRY_TEST_CHAOS_SET = $(CHAOS_SET)
chaos: provision
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
	WALFERRY_TEST_SEED='$(SEED)' WALFERRY_TEST_FAULTS='$(FAULTS)' \
		$(PYTEST) -q -s tests/integration/test_chaos.py $(PYTEST_ARGS)

soak: provision
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
	WALFERRY_TEST_SOAK_SECONDS='$(SOAK_SECONDS)' $(PYTEST) -q -s tests/integration/test_soak.py

fuzz:
	@$(PROVISION) fuzz
	@$(MAKE) --no-print-directory -s -j$$(nproc) BUILD=build/fuzz CC=clang \
		CFLAGS='$(SANITIZED_CFLAGS) -fsanitize=fuzzer-no-link' fuzzers fuzz-seeds
	@$(MAKE) --no-print-directory -k -j$$(nproc) $(FUZZ_TARGETS:%=run-fuzzer-%)

fuzz-seeds:
	@rm -rf build/fuzz/seeds
	@$(PYTHON) tests/fuzz/seeds.py build/fuzz/seeds

run-fuzzer-%:
	@mkdir -p build/fuzz/corpus/$*
	@build/fuzz/bin/fuzz_$* $(FUZZ_LIMIT) -timeout=20 -artifact_prefix=build/fuzz/$*- \
		build/fuzz/corpus/$* build/fuzz/seeds/$* 2>build/fuzz/$*.log || \
		{ tail -n 80 build/fuzz/$*.log; exit 1; }
	@sed -n 's/^#\([0-9]*\).*DONE *cov: \([0-9]*\).*/$*: \1 inputs, \2 edges/p' build/fuzz/$*.log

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
	@$(PROVISION) bench
	@$(MAKE) --no-print-directory -s daemon plugin bench-tools
	@$(PYTHON) -m bench $(BENCH_ARGS)

BENCH_CC = $(CC) -std=c11 -O2 -Wall -Wextra

# The plugin is built each time, since PG_CONFIG may name another server.
bench-tools: build/bench/drain build/bench/produce build/bench/subscribe
	$(CC) -O2 -Wall -shared -fPIC $$($(PG_CONFIG) --cppflags) \
		-isystem "$$($(PG_CONFIG) --includedir-server)" tests/bench/nothing.c \
		-o build/bench/nothing-$$($(PG_CONFIG) --version | grep -oE '[0-9]+' | head -n 1).so

build/bench/drain: tests/bench/drain.c
	@mkdir -p $(@D)
	$(BENCH_CC) -o $@ $< $$(pkg-config --cflags --libs libpq)

build/bench/produce build/bench/subscribe: build/bench/%: tests/bench/%.c tests/bench/client.h
	@mkdir -p $(@D)
	$(BENCH_CC) -o $@ $< $$(pkg-config --cflags --libs rdkafka) -lm

test-broker: provision
	@$(PYTHON) -m harness.serve

.PHONY: fixtures
fixtures: provision
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
	$(PYTEST) -q tests/integration/record_release.py
