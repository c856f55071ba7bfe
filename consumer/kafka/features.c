#include "kafka/features.h"

#include <string.h>

void features_note_line(Features *features, const char *line)
{
    if (strstr(line, "ApiKey Produce (0) Versions") != NULL)
        features->lists_requests = true;
    else if (strstr(line, "ApiKey EndTxn (26) Versions") != NULL)
        features->lists_commit = true;
    else if (strstr(line, "Failed to find transaction coordinator: INVALID_REQUEST") != NULL)
        features->refuses_coordinator = true;
}

bool features_lack_transactions(const Features *features)
{
    return (features->lists_requests && !features->lists_commit) || features->refuses_coordinator;
}

bool fail_without_transactions(Error *error)
{
    return fail(error, ERROR_USAGE,
                "this Kafka service has no transactions; set sink.delivery = at_least_once, under "
                "which a failure can repeat records");
}
