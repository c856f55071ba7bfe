/* `walferry verify` compares the topics with the tables, and can have the differences repaired. */
#include "cli/commands.h"

#include <stdlib.h>

#include "verify/verify.h"

bool command_verify(const Config *config, const Options *options, Error *error)
{
    VerifyOrder order = {
        .repair = options->repair, .json = options->json, .deadline = timeout_deadline(options)};
    Buffer report = {0};
    char *patterns;
    bool is_equal;
    bool ok;

    if (config->sink.to_stdout)
        return fail(error, ERROR_USAGE, "verify reads from Kafka; give --brokers, not --stdout");
    order.patterns = patterns = join_table_arguments(options, error);
    ok = patterns != NULL && verify_tables(config, order, &report, &is_equal, error) &&
         print_output(&report, error);
    free(patterns);
    return ok && (is_equal || fail(error, ERROR_FAILED, "not every table equals its topic"));
}
