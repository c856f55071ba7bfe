# Unit tests and lint for the daemon's C. The plugin's lint is in plugin/plugin.mk.

.PHONY: unit lint-c lint-daemon format

UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_TESTS := $(UNIT_SOURCES:tests/%.c=$(BUILD)/%)
.SECONDARY: $(UNIT_SOURCES:%.c=$(BUILD)/obj/%.o)

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(DAEMON_LIBS) -lcmocka -o $@

unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

C_FILES = $(shell find consumer plugin proto tests -name '*.[ch]')
LINTED_SOURCES := consumer/main.c $(CORE_SOURCES) $(UNIT_SOURCES) $(wildcard tests/fuzz/*.c)

# One stamp for each file, so that a second run checks only what changed.
build/lint/%.ok: %.c $(wildcard consumer/*/*.h proto/*.h) .clang-tidy | $(GEN_SOURCES)
	@mkdir -p $(@D)
	@$(CC) $(DAEMON_CPPFLAGS) $(WARNINGS) -O2 -Werror -c $< -o /dev/null
	@clang-tidy --quiet $< -- $(DAEMON_CPPFLAGS) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

lint-daemon: $(LINTED_SOURCES:%.c=build/lint/%.ok)

lint-c: lint-daemon lint-plugin
	clang-format --dry-run --Werror $(C_FILES)

format:
	clang-format -i $(C_FILES)
