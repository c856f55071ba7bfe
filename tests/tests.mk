# Tests, lint, demo and benchmarks. The top Makefile includes this file.
#
# Each target provisions first and then builds in a second make, because the first make may have
# run pkg-config and pg_config before they were installed.

PROVISION := PG_CONFIG='$(PG_CONFIG)' tests/harness/provision.sh
WALFERRY_BIN ?= $(BUILD)/walferry
BARE_PYTHON := PYTHONPATH=tests PYTHONPYCACHEPREFIX=$(CURDIR)/build/pycache build/venv/bin/python
PYTHON := PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN='$(WALFERRY_BIN)' $(BARE_PYTHON)
PYTEST_MODULE := -m pytest -c tests/pytest.ini
PYTEST := $(PYTHON) $(PYTEST_MODULE)
RUFF := build/venv/bin/ruff
SHELL_SCRIPTS = .ci/run $(shell find tests docs consumer -name '*.sh' -o -name '*.bash' -o -path '*/debian/p*')

# Tests mostly wait on other processes, so more workers than cores save time.
TEST_JOBS ?= 3
# MARKS selects tests as pytest's -m does. Each folder of tests/integration is a marker too.
MARKS ?=
PYTEST_ARGS ?=
BENCH_ARGS ?=

# With worksteal a worker runs neighbouring tests, which share fixtures, and none ends up idle.
SUITE_ARGS = -n $(TEST_JOBS) --dist worksteal -m '$(MARKS)' $(PYTEST_ARGS)
# Only the slow tests need Go and Debezium.
PROVISION_SUITE = $(PROVISION) $(if $(findstring not slow,$(MARKS) $(PYTEST_ARGS)),test,all)

# A path of this form is a server from conda-forge, which is installed when it is first needed.
CONDA_PG_CONFIG := build/servers/%/bin/pg_config
PG_MAJORS ?= 14 15 16 17 18
PG_CONFIGS ?= $(PG_MAJORS:%=$(CONDA_PG_CONFIG))

CONDA_LIBRDKAFKA := build/servers/librdkafka
LIBRDKAFKA_PREFIX ?= $(CONDA_LIBRDKAFKA)

SANITIZE := -fsanitize=undefined -fno-sanitize-recover=all
SANITIZED_CFLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=address $(SANITIZE)

SEED ?= 1
FAULTS ?= 250
RECOVERY_LIMIT ?= 10
CHAOS_SET ?=
DELIVERY ?= exactly_once

SOAK_SECONDS ?= 1200
SHORT_SOAK_SECONDS ?= 300

FUZZ_RUNS ?= 100000
FUZZ_SECONDS ?=
FUZZ_LIMIT = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-runs=$(FUZZ_RUNS) -seed=1)

.PHONY: provision servers test test-all test-versions test-sanitized fuzz fuzz-seeds
.PHONY: daemon-librdkafka test-librdkafka test-debezium
.PHONY: provision-all chaos soak lint demo bench bench-tools test-broker

provision:
	@$(PROVISION)

# This adds what only the slow tests need.
provision-all:
	@$(PROVISION) all

test: MARKS = not slow
test:
	@$(PROVISION_SUITE)
	@$(MAKE) --no-print-directory -j$$(nproc) daemon plugin unit
	$(PYTEST) $(SUITE_ARGS)

test-debezium: provision
	@$(PROVISION) debezium
	@$(MAKE) --no-print-directory -j$$(nproc) daemon plugin
	$(PYTEST) tests/integration/debezium/test_debezium_format.py \
		tests/integration/debezium/test_debezium_transforms.py \
		tests/integration/debezium/test_debezium_avro.py \
		tests/integration/debezium/test_jdbc_sink.py $(PYTEST_ARGS)

# test-all runs every test once, on the server that PG_CONFIG names. Its other parts each change
# one thing, and repeat only the folders on which that thing has a bearing.
ALL_PARTS := all-suite all-versions all-sanitized all-librdkafka all-soak
.PHONY: $(ALL_PARTS)

test-all: provision-all
	@MAKE='$(MAKE)' tests/harness/run_targets.sh build/test-all servers $(ALL_PARTS)

all-suite:
	@$(MAKE) --no-print-directory test MARKS=

OTHER_PG_CONFIGS = $(filter-out $(PG_CONFIG) $(subst %,$(PLUGIN_MAJOR),$(CONDA_PG_CONFIG)),$(PG_CONFIGS))
VERSION_FOLDERS := plugin or pgoutput or notify or snapshot or stream or recovery or drift

all-versions:
	@[ -z '$(OTHER_PG_CONFIGS)' ] || \
		$(MAKE) --no-print-directory test-versions PG_CONFIGS='$(OTHER_PG_CONFIGS)' \
		MARKS='($(VERSION_FOLDERS)) and not slow or newer_server'

all-sanitized:
	@$(MAKE) --no-print-directory test-sanitized MARKS='not (containers or docs or selftest) and not slow'

all-librdkafka:
	@$(MAKE) --no-print-directory test-librdkafka \
		MARKS='(kafka or chaos or recovery or operations) and not slow'

all-soak:
	@$(MAKE) --no-print-directory soak SOAK_SECONDS=$(SHORT_SOAK_SECONDS)

servers:
	@tests/harness/servers.sh $(patsubst $(CONDA_PG_CONFIG),%,$(filter $(CONDA_PG_CONFIG),$(PG_CONFIGS))) \
		$(if $(filter $(CONDA_PG_CONFIG),$(PG_CONFIGS)),17.4)

# The loop goes on after a failure, since which versions fail says much about the cause.
test-versions: servers
	$(if $(strip $(PG_CONFIGS)),,$(error PG_CONFIGS is empty: list the pg_config of each server))
	@$(PROVISION_SUITE)
	@$(MAKE) --no-print-directory -j$$(nproc) daemon
	@failed=; for server in $(PG_CONFIGS); do \
		echo "== $$server" && $$server --version && \
		$(MAKE) --no-print-directory -j$$(nproc) plugin PG_CONFIG=$$server && \
		PG_CONFIG=$$server WALFERRY_BIN='$(WALFERRY_BIN)' $(BARE_PYTHON) $(PYTEST_MODULE) \
			$(SUITE_ARGS) || failed="$$failed $$server"; \
	done; \
	[ -z "$$failed" ] || { echo "failed with:$$failed" >&2; exit 1; }

# The plugin gets UBSan alone: AddressSanitizer would need a server that was built with it.
# The harness installs the plugin with its own make, which reads these variables from the environment.
SANITIZED_PLUGIN := BUILD=build/sanitized PLUGIN_CFLAGS='$(SANITIZE)'

test-sanitized:
	@$(PROVISION_SUITE)
	@$(MAKE) --no-print-directory -j$$(nproc) BUILD=build/sanitized CFLAGS='$(SANITIZED_CFLAGS)' \
		daemon unit
	@$(MAKE) --no-print-directory -j$$(nproc) $(SANITIZED_PLUGIN) plugin
	$(SANITIZED_PLUGIN) PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN=build/sanitized/walferry \
		$(BARE_PYTHON) $(PYTEST_MODULE) $(SUITE_ARGS)

# This librdkafka needs a newer OpenSSL, and a process can load only one. An RPATH, unlike a
# RUNPATH, also applies to libpq, so libpq loads the same OpenSSL.
OTHER_LIBS = $(abspath $(LIBRDKAFKA_PREFIX))/lib
OTHER_LIBRDKAFKA = BUILD=build/librdkafka CPPFLAGS='-isystem $(LIBRDKAFKA_PREFIX)/include' \
	LDFLAGS='-L$(OTHER_LIBS) -Wl,-rpath,$(OTHER_LIBS),--disable-new-dtags'

daemon-librdkafka:
	@$(if $(filter $(CONDA_LIBRDKAFKA),$(LIBRDKAFKA_PREFIX)),tests/harness/servers.sh librdkafka)
	@$(MAKE) --no-print-directory -j$$(nproc) $(OTHER_LIBRDKAFKA) daemon

test-librdkafka:
	@$(PROVISION_SUITE)
	@$(MAKE) --no-print-directory daemon-librdkafka
	@$(MAKE) --no-print-directory -j$$(nproc) $(OTHER_LIBRDKAFKA) unit
	PG_CONFIG='$(PG_CONFIG)' WALFERRY_BIN=build/librdkafka/walferry \
		$(BARE_PYTHON) $(PYTEST_MODULE) $(SUITE_ARGS)

# The settings travel in the environment, so that they may hold quotes.
chaos: export WALFERRY_TEST_CHAOS_SET = $(CHAOS_SET)
chaos: provision
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
	WALFERRY_TEST_SEED='$(SEED)' WALFERRY_TEST_FAULTS='$(FAULTS)' \
		WALFERRY_TEST_RECOVERY_LIMIT='$(RECOVERY_LIMIT)' WALFERRY_TEST_DELIVERY='$(DELIVERY)' \
		$(PYTEST) -q -s tests/integration/chaos/test_chaos.py $(PYTEST_ARGS)

soak: provision
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
	WALFERRY_TEST_SOAK_SECONDS='$(SOAK_SECONDS)' $(PYTEST) -q -s tests/integration/chaos/test_soak.py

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

demo:
	@$(PROVISION) demo
	@$(MAKE) --no-print-directory -s -j$$(nproc) daemon plugin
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
	$(PYTEST) -q tests/integration/support/record_release.py
