# The only entry point. Everything that it makes goes to build/.

VERSION := 0.2.0

PG_CONFIG ?= pg_config
PKG_CONFIG ?= pkg-config
PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g

.PHONY: all daemon plugin install uninstall deb clean
.DELETE_ON_ERROR:

all: daemon plugin

# Generated code

GEN := build/gen
PROTOS := $(wildcard proto/walferry/v1/*.proto)
GEN_SOURCES := $(PROTOS:proto/%.proto=$(GEN)/%.pb-c.c)

$(GEN_SOURCES) $(GEN_SOURCES:.c=.h) &: $(PROTOS)
	@mkdir -p $(GEN)
	protoc-c -Iproto --c_out=$(GEN) $(PROTOS)

# The daemon

LIBRARIES := libpq rdkafka libprotobuf-c jansson zlib libsystemd libmicrohttpd sqlite3 libcrypto libcurl
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
DAEMON_CPPFLAGS = -std=c11 -D_GNU_SOURCE -DWALFERRY_VERSION='"$(VERSION)"' \
	-Iconsumer -Iproto -isystem $(GEN) \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES))) $(CPPFLAGS)
DAEMON_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -pthread -lm

# Everything but main(), so that unit tests and fuzzers can link it.
CORE_SOURCES := $(wildcard consumer/*/*.c consumer/*/*/*.c proto/*.c)
CORE_OBJECTS := $(CORE_SOURCES:%.c=$(BUILD)/obj/%.o) $(GEN_SOURCES:%.c=$(BUILD)/obj/%.o)
CORE := $(BUILD)/libwalferry.a

daemon: $(BUILD)/walferry

$(BUILD)/obj/%.o: %.c | $(GEN_SOURCES)
	@mkdir -p $(@D)
	$(CC) $(DAEMON_CPPFLAGS) $(WARNINGS) $(CFLAGS) -MD -MP -c $< -o $@

# For --version, since not every library can tell its own.
BUILT_WITH = $(foreach name,$(LIBRARIES),$(name)-$(shell $(PKG_CONFIG) --modversion $(name)))
%/cli/arguments.o %/cli/arguments.ok: DAEMON_CPPFLAGS += -DWALFERRY_BUILT_WITH='"$(BUILT_WITH)"'
$(BUILD)/obj/consumer/cli/arguments.o: Makefile

$(CORE): $(CORE_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/walferry: $(BUILD)/obj/consumer/main.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(DAEMON_LIBS) -o $@

-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d $(BUILD)/obj/*/*/*/*.d)

install: install-daemon install-plugin
uninstall: uninstall-daemon uninstall-plugin
deb: deb-daemon deb-plugin

clean:
	rm -rf build

-include consumer/packaging/install.mk
-include plugin/plugin.mk
-include tests/c.mk
-include tests/tests.mk
