# Installing and packaging the daemon. The top Makefile includes this file.

BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= /etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d

.PHONY: install-daemon uninstall-daemon deb-daemon image-root image

PACKAGING := consumer/packaging
MANUAL = $(shell cd docs && find . -type f ! -path '*/__pycache__/*')
FILL_IN = sed 's|@VERSION@|$(VERSION)|g; s|@BINDIR@|$(BINDIR)|g; s|@DATADIR@|$(DATADIR)|g; \
	s|@SYSCONFDIR@|$(SYSCONFDIR)|g'

TO_PROGRAM = $(DESTDIR)$(BINDIR)/walferry
TO_UNIT = $(DESTDIR)$(UNITDIR)/walferry@.service
TO_SYSUSERS = $(DESTDIR)$(SYSUSERSDIR)/walferry.conf
TO_MAN = $(DESTDIR)$(DATADIR)/man/man1/walferry.1
TO_COMPLETION = $(DESTDIR)$(DATADIR)/bash-completion/completions/walferry
TO_DATA = $(DESTDIR)$(DATADIR)/walferry
TO_MANUAL = $(DESTDIR)$(DATADIR)/doc/walferry
TO_SETTINGS = $(DESTDIR)$(SYSCONFDIR)/walferry

daemon: $(BUILD)/walferry.1.in

# The paths are filled in by install, so that `sudo make install PREFIX=...` builds nothing.
$(BUILD)/walferry.1.in: $(PACKAGING)/walferry.1.in $(PACKAGING)/man.sh $(BUILD)/walferry
	$(PACKAGING)/man.sh $(BUILD)/walferry <$< >$@

install-daemon: daemon
	install -D -m 755 $(BUILD)/walferry '$(TO_PROGRAM)'
	$(FILL_IN) $(PACKAGING)/walferry@.service.in | install -D -m 644 /dev/stdin '$(TO_UNIT)'
	$(FILL_IN) $(BUILD)/walferry.1.in | install -D -m 644 /dev/stdin '$(TO_MAN)'
	install -D -m 644 $(PACKAGING)/sysusers.conf '$(TO_SYSUSERS)'
	install -D -m 644 $(PACKAGING)/completion.bash '$(TO_COMPLETION)'
	install -D -m 644 -t '$(TO_DATA)/proto/walferry/v1' $(PROTOS)
	@set -e; for file in $(MANUAL); do install -D -m 644 docs/$$file '$(TO_MANUAL)'/$$file; done
	@# The README is the manual's index, so its links must lead to the installed files.
	sed 's|](docs/|](|g; s|](proto/|](../../walferry/proto/|g' README.md | \
		install -m 644 /dev/stdin '$(TO_MANUAL)/README.md'
	@# An operator may have tightened it, and a user's own PREFIX needs none.
	@[ -d '$(TO_SETTINGS)' ] || install -d -m 755 '$(TO_SETTINGS)' 2>/dev/null || \
		echo 'skipped $(TO_SETTINGS), which only the systemd unit needs: set SYSCONFDIR to move it'

uninstall-daemon:
	rm -f '$(TO_PROGRAM)' '$(TO_UNIT)' '$(TO_SYSUSERS)' '$(TO_MAN)' '$(TO_COMPLETION)'
	rm -rf '$(TO_DATA)' '$(TO_MANUAL)'
	@# It stays if it holds settings.
	@rmdir '$(TO_SETTINGS)' 2>/dev/null || true

# Compiled apart, with Debian's hardening flags.
DEB_BUILD = $(BUILD)/deb
DEB_FLAG = $(1)='$(shell DEB_BUILD_MAINT_OPTIONS=hardening=+all dpkg-buildflags --get $(1))'

deb-daemon: $(GEN_SOURCES)
	rm -rf $(DEB_BUILD)/daemon
	@$(MAKE) --no-print-directory install-daemon BUILD=$(DEB_BUILD) DESTDIR=$(DEB_BUILD)/daemon \
		PREFIX=/usr SYSCONFDIR=/etc $(foreach flag,CFLAGS CPPFLAGS LDFLAGS,$(call DEB_FLAG,$(flag)))
	$(PACKAGING)/deb.sh walferry $(VERSION) $(DEB_BUILD)/daemon $(PACKAGING)/debian $(BUILD)

# The image holds the package's daemon, which is hardened and stripped.
RELEASE_NAME = walferry_$(VERSION)_$(shell dpkg --print-architecture)

image-root: deb-daemon
	rm -rf $(BUILD)/image-root
	$(PACKAGING)/image-root.sh $(BUILD)/$(RELEASE_NAME).deb $(BUILD)/image-root

image: image-root
	$(PACKAGING)/image.sh $(BUILD)/image-root $(VERSION) $(BUILD)/$(RELEASE_NAME).oci.tar
