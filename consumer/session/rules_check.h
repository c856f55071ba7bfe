/* Checks the settings that hide or shape data against the tables, the topics and the state. */
#ifndef WALFERRY_SESSION_RULES_CHECK_H
#define WALFERRY_SESSION_RULES_CHECK_H

#include "privacy/audit.h"
#include "session/session.h"

/* Passes each objection on. It changes nothing, and fails only if it cannot look. */
bool rules_examine(Session *session, void (*take)(void *context, const Objection *objection),
                   void *context, Error *error) MUST_CHECK;

/* Does the same, but logs the warnings and fails with the first refusal. */
bool rules_check(Session *session, Error *error) MUST_CHECK;

/* Refuses a mask key other than the stored one, unless the tables' copies have been asked for. */
bool rules_check_mask_key(Session *session, Error *error) MUST_CHECK;

#endif
