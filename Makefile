# The only entry point. Everything that it makes goes to build/.

VERSION := 0.1.0

PG_CONFIG ?= pg_config
PKG_CONFIG ?= pkg-config
PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g

.PHONY: all daemon plugin install install-daemon install-plugin clean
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

LIBRARIES := libpq rdkafka libprotobuf-c inih jansson zlib
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
DAEMON_CPPFLAGS = -std=c11 -D_GNU_SOURCE -DWALFERRY_VERSION='"$(VERSION)"' \
	-Iconsumer -Iproto -isystem $(GEN) \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES))) $(CPPFLAGS)
DAEMON_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -pthread -lm

# Everything but main(), so that unit tests and fuzzers can link it.
CORE_SOURCES := $(wildcard consumer/*/*.c proto/*.c)
CORE_OBJECTS := $(CORE_SOURCES:%.c=$(BUILD)/obj/%.o) $(GEN_SOURCES:%.c=$(BUILD)/obj/%.o)
CORE := $(BUILD)/libwalferry.a

daemon: $(BUILD)/walferry

$(BUILD)/obj/%.o: %.c | $(GEN_SOURCES)
	@mkdir -p $(@D)
	$(CC) $(DAEMON_CPPFLAGS) $(WARNINGS) $(CFLAGS) -MD -MP -c $< -o $@

$(CORE): $(CORE_OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/walferry: $(BUILD)/obj/consumer/main.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(DAEMON_LIBS) -o $@

-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d)

install-daemon: daemon
	install -D -m 755 $(BUILD)/walferry $(DESTDIR)$(PREFIX)/bin/walferry

install: install-daemon install-plugin

clean:
	rm -rf build

-include plugin/plugin.mk
-include tests/c.mk
-include tests/tests.mk
