# Plain PGXS. The top Makefile runs this from build/plugin/<major>/; see plugin.mk.

PG_CONFIG ?= pg_config
PKG_CONFIG ?= pkg-config

HERE := $(patsubst %/,%,$(dir $(abspath $(firstword $(MAKEFILE_LIST)))))
PROTO := $(HERE)/../proto
PROTOS := $(addprefix $(PROTO)/walferry/v1/,event.proto stream.proto)
GENERATED := $(PROTOS:$(PROTO)/%.proto=%.pb-c.c)
SOURCES := walferry.c $(patsubst $(HERE)/%,%,$(sort $(wildcard $(HERE)/*/*.c)))
INCLUDED := $(wildcard $(HERE)/*.h $(HERE)/*/*.h $(PROTO)/*.h) $(GENERATED:.c=.h)

MODULE_big = walferry
PGFILEDESC = "walferry - logical decoding output plugin"
OBJS = $(SOURCES:.c=.o) pattern.o $(GENERATED:.c=.o)
EXTRA_CLEAN = walferry flags lint

PG_CPPFLAGS = -I$(HERE) -I$(PROTO) $(shell $(PKG_CONFIG) --cflags libprotobuf-c)
# The server's headers assume both, even if the caller replaces CFLAGS.
PG_CFLAGS = -fno-strict-aliasing -fwrapv
# For what the caller adds to the server's own flags, such as a sanitizer.
PG_CFLAGS += $(PLUGIN_CFLAGS)
SHLIB_LINK = -Wl,--version-script=$(HERE)/exports.map $(shell $(PKG_CONFIG) --libs libprotobuf-c)

# The JIT inlines only functions that SQL calls, so bitcode would need clang for nothing.
override with_llvm = no

# Not every installation's PGXS sets VPATH.
vpath %.c $(HERE)

PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# PGXS looks for an EXTENSION's files beside this Makefile only.
.PHONY: install-extension uninstall-extension
install: install-extension
install-extension:
	$(MKDIR_P) '$(DESTDIR)$(datadir)/extension'
	$(INSTALL_DATA) $(HERE)/../sql/walferry.control $(HERE)/../sql/walferry--*.sql \
		'$(DESTDIR)$(datadir)/extension/'

uninstall: uninstall-extension
uninstall-extension:
	rm -f '$(DESTDIR)$(datadir)/extension/walferry.control' \
		'$(DESTDIR)$(datadir)/extension/'walferry--*.sql

$(GENERATED) $(GENERATED:.c=.h) &: $(PROTOS)
	protoc-c -I$(PROTO) --c_out=. $(PROTOS)

pattern.o: $(PROTO)/pattern.c
	$(COMPILE.c) -o $@ $<

$(OBJS): $(INCLUDED) flags
$(shlib): $(HERE)/exports.map

# Changes when the server or the flags do: two installations of one major version share a folder.
flags: FORCE
	@mkdir -p $(sort $(dir $(OBJS)))
	@echo '$(VERSION) $(subst ',,$(COMPILE.c))' >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

# As system headers, so that only our own code is judged.
LINT_FLAGS = -I$(HERE) -I$(PROTO) $(patsubst -I%,-isystem %,$(filter-out -I$(HERE) -I$(PROTO),$(CPPFLAGS)))
LINT_WARNINGS = -Wall -Wextra -Wshadow -Wmissing-prototypes -Wdeclaration-after-statement -Wvla

lint/%.ok: %.c $(HERE)/../.clang-tidy $(HERE)/Makefile flags | $(GENERATED:.c=.h)
	@mkdir -p $(@D)
	@$(CC) $(LINT_FLAGS) $(PG_CFLAGS) $(LINT_WARNINGS) -O2 -Werror -MD -MP -MT $@ -MF $@.d \
		-c $< -o /dev/null
	@clang-tidy --quiet $< -- $(LINT_FLAGS) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

-include $(wildcard $(SOURCES:%.c=lint/%.ok.d))

.PHONY: lint-sources FORCE
lint-sources: $(SOURCES:%.c=lint/%.ok)
