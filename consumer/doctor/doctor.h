/* Checks all that can be known before a start. It takes no lock, fences nobody, writes nothing. */
#ifndef WALFERRY_DOCTOR_DOCTOR_H
#define WALFERRY_DOCTOR_DOCTOR_H

#include "config/config.h"
#include "doctor/findings.h"

/* Fails only on a signal: whatever else goes wrong is a finding. */
bool doctor_examine(const Config *config, Findings *findings, Error *error) MUST_CHECK;

#endif
