/* `walferry wait` returns once all that is committed has been published. */
#include "cli/commands.h"

#include "session/await.h"

bool command_wait(const Config *config, const Options *options, Error *error)
{
    Awaited awaited = {.lsn = options->lsn, .deadline = timeout_deadline(options)};

    return await_published(config, awaited, error);
}
