# Unit tests, fuzzers and lint for the daemon's C. The plugin's lint is in plugin/plugin.mk.

.PHONY: unit fuzzers lint-c lint-daemon format

UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_TESTS := $(UNIT_SOURCES:tests/%.c=$(BUILD)/%)
.SECONDARY: $(UNIT_SOURCES:%.c=$(BUILD)/obj/%.o)

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(DAEMON_LIBS) -lcmocka -o $@

unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

# These need clang and its flags; `make fuzz` gives both.
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
.SECONDARY: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/fuzz/*.c))

$(BUILD)/bin/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(BUILD)/obj/tests/fuzz/fuzz.o $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(DAEMON_LIBS) -o $@

fuzzers: $(FUZZ_TARGETS:%=$(BUILD)/bin/fuzz_%)

C_FILES = $(shell find consumer plugin proto tests -name '*.[ch]')
LINTED_SOURCES := consumer/main.c $(CORE_SOURCES) $(UNIT_SOURCES) $(wildcard tests/fuzz/*.c)

# One stamp for each file, so that a second run checks only those whose text or headers changed.
build/lint/%.ok: %.c .clang-tidy tests/c.mk | $(GEN_SOURCES)
	@mkdir -p $(@D)
	@$(CC) $(DAEMON_CPPFLAGS) $(WARNINGS) -O2 -Werror -MD -MP -MT $@ -MF $@.d -c $< -o /dev/null
	@clang-tidy --quiet $< -- $(DAEMON_CPPFLAGS) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

-include $(wildcard $(LINTED_SOURCES:%.c=build/lint/%.ok.d))

lint-daemon: $(LINTED_SOURCES:%.c=build/lint/%.ok)

lint-c: lint-daemon lint-plugin
	clang-format --dry-run --Werror $(C_FILES)

format:
	clang-format -i $(C_FILES)
