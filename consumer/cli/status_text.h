/* Words the facts of `walferry status` for people. */
#ifndef WALFERRY_CLI_STATUS_TEXT_H
#define WALFERRY_CLI_STATUS_TEXT_H

#include <jansson.h>

#include "base/buffer.h"

/* Any fact may be missing, or of another type than expected. */
void status_write_text(Buffer *out, const json_t *facts);

#endif
