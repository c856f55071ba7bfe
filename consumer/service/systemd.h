/* What `run` tells systemd: readiness, the phase, and that it is alive. Main thread only. */
#ifndef WALFERRY_SERVICE_SYSTEMD_H
#define WALFERRY_SERVICE_SYSTEMD_H

#include "base/error.h"

/* Does nothing without NOTIFY_SOCKET. Call it once, after signals_install(). */
bool systemd_start(Error *error) MUST_CHECK;

/* Leaves the cause of the end where `systemctl status` shows it. */
void systemd_report_failure(const Error *error);

#endif
