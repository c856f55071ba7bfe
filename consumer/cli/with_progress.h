/* Shows the progress of a command for as long as it runs. */
#ifndef WALFERRY_CLI_WITH_PROGRESS_H
#define WALFERRY_CLI_WITH_PROGRESS_H

#include "cli/commands.h"

bool with_progress(bool (*command)(const Config *, const Options *, Error *), const Config *config,
                   const Options *options, Error *error) MUST_CHECK;

#endif
