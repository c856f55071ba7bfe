/* `walferry schema` prints the schema that a table's next record will have. */
#include "cli/commands.h"

#include <stdlib.h>

#include "position/guard.h"
#include "session/table_schemas.h"

typedef struct Printout {
    bool wants_key;
    char *schema; /* These two name the table whose schema is in `text`, or are NULL. */
    char *table;
    Buffer text;
} Printout;

/* Where each partition has a schema, the first one's is printed. */
static bool take_schema(void *context, Encoder *encoder, const Table *table, void *prepared,
                        Error *error)
{
    Printout *printout = context;
    const TableSchemas *schemas = encoder->format->schemas(prepared);
    const char *text = printout->wants_key ? schemas->key.text : schemas->value.text;

    if (printout->table != NULL)
        return (strcmp(printout->schema, table->schema) == 0 &&
                strcmp(printout->table, table->name) == 0) ||
               fail(error, ERROR_USAGE,
                    "that matches both \"%s\".\"%s\" and \"%s\".\"%s\"; name one table",
                    printout->schema, printout->table, table->schema, table->name);
    if (text == NULL)
        return fail(error, ERROR_USAGE, "table \"%s\".\"%s\" has no key; leave --key out",
                    table->schema, table->name);
    printout->schema = xstrdup(table->schema);
    printout->table = xstrdup(table->name);
    buffer_printf(&printout->text, "%s%s", text, text[strlen(text) - 1] == '\n' ? "" : "\n");
    return true;
}

/* The field numbers are in the state, which must be of this database if there is one. */
static bool read_sources(Session *session, Error *error)
{
    const char *location = session->sink->state_location;

    session->connection =
        connection_open(&session->config->source.connection, CONNECTION_ORDINARY, error);
    return session->connection != NULL && session_inspect(session, error) &&
           session_read_state(session, error) &&
           guard_readable(state_status(&session->state), location, error) &&
           (session->state.status != STATE_PRESENT ||
            guard_identity(&session->state.position, &session->server, session->config->source.slot,
                           location, error));
}

bool command_schema(const Config *config, const Options *options, Error *error)
{
    Printout printout = {.wants_key = options->key};
    Session session;
    char *patterns;
    bool ok;

    if (format_in_use(&config->sink)->schemas == NULL)
        return fail(error, ERROR_USAGE,
                    "tables have no schemas of their own in this format; give the daemon's "
                    "settings, with sink.format = typed-protobuf or debezium-avro");
    patterns = join_table_arguments(options, error);
    if (patterns == NULL)
        return false;
    session_open(&session, config);
    ok = read_sources(&session, error) &&
         session_visit_schemas(&session, patterns, take_schema, &printout, error) &&
         print_output(&printout.text, error);
    session_close(&session);
    buffer_free(&printout.text);
    free(printout.schema);
    free(printout.table);
    free(patterns);
    return ok;
}
