#include "cli/with_progress.h"

#include <sys/stat.h>
#include <unistd.h>

#include "observe/progress_display.h"
#include "observe/progress_trace.h"

/* Through a pipe too, as in `| jq`. */
static bool events_may_reach_terminal(const Config *config)
{
    struct stat output;

    return config->sink.to_stdout &&
           (fstat(STDOUT_FILENO, &output) != 0 || !S_ISREG(output.st_mode));
}

bool with_progress(bool (*command)(const Config *, const Options *, Error *), const Config *config,
                   const Options *options, Error *error)
{
    bool ok;

    if ((options->progress_trace != NULL &&
         !progress_trace_start(options->progress_trace, error)) ||
        !progress_display_start(events_may_reach_terminal(config), error))
        return false;
    ok = command(config, options, error);
    progress_display_stop();
    return ok;
}
