#include "record/losses.h"

#include <stdlib.h>

#include "observe/log.h"

#define WARN_AGAIN_AFTER SECONDS(600)

enum { MAX_WARNED = 10000, KEY_SHOWN = 200 };

typedef struct Warned {
    char *key; /* first, for NameMap */
    Millis at;
} Warned;

static const struct {
    const char *cause;
    const char *fix;
} words[LOSS_KINDS] = {
    [LOSS_SHORTENED] = {"is left out of a record that was too large",
                        "raise the topic's max.message.bytes, and source.max_row_size if the row "
                        "exceeds that"},
    [LOSS_UNFIT] = {"has a value that its field cannot hold",
                    "exclude the column, or choose a format or a value mode that holds it"},
    [LOSS_UNCHANGED] = {
        "was left unchanged by an update, and the WAL does not hold its value",
        "give the table REPLICA IDENTITY FULL, or turn source.refetch_unchanged on"}};

static bool is_due(Losses *losses, const Event *event, const Encoded *encoded)
{
    char *key = xprintf("%u %d %s", event->table->id, (int)encoded->loss, encoded->lost->name);
    Warned *warned;

    if (losses->warned.count >= MAX_WARNED)
        name_map_clear(&losses->warned);
    warned = name_map_obtain(&losses->warned, key, sizeof(*warned));
    free(key);
    if (warned->at != 0 && clock_lately() < warned->at + WARN_AGAIN_AFTER)
        return false;
    warned->at = clock_now();
    return true;
}

bool losses_note(Losses *losses, const Event *event, const Encoded *encoded, Error *error)
{
    Buffer key = {0};

    loss_note(encoded->loss);
    if (!losses->stops && !is_due(losses, event, encoded))
        return true;
    json_describe_key(event, &key);
    error_set(error, ERROR_OPERATOR,
              "column \"%s\" of table \"%s\".\"%s\" %s, so a stock sink stores a wrong value, or "
              "stops, at the row with key %.*s, at " LSN_FORMAT "; %s",
              encoded->lost->name, event->table->schema, event->table->name,
              words[encoded->loss].cause, KEY_SHOWN, buffer_text(&key),
              LSN_PARTS(event->id.commit_lsn), words[encoded->loss].fix);
    buffer_free(&key);
    if (losses->stops)
        return error_advise(error, ERROR_OPERATOR,
                            "to publish this record as it is, set sink.on_loss = warn");
    log_warning("%s (this column is logged once in ten minutes, and each record is counted)",
                error->message);
    return true;
}

void losses_free(Losses *losses)
{
    name_map_clear(&losses->warned);
}
