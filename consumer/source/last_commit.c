#include "source/last_commit.h"

/*
 * The start of a transaction's first message is picked by max(), so that the server holds no more.
 * It is the last beginning with that xid: the transaction's non-transactional messages come
 * earlier.
 */
bool last_commit_look(const Source *source, Connection *connection, Lsn up_to, uint64_t xid,
                      SlotContents *contents, Error *error)
{
    const Plugin *plugin = source->plugin;
    Buffer options = {0};
    PGresult *result;
    uint8_t *first;
    size_t size = 0;

    plugin->list_options(source, sql_add_option, &options);
    result = connection_query_row(
        connection, error,
        "SELECT max(lsn), max(lsn) FILTER (WHERE xid = '%u'),"
        " '\\x' || substr(max((lpad(n::text, 20, '0') ||"
        "  encode(substr(data, 1, %s), 'hex')) COLLATE \"C\")"
        "  FILTER (WHERE xid = '%u' AND substr(data, 1, 1) = '\\x%02x'), 21)"
        " FROM pg_logical_slot_peek_binary_changes('%s', '" LSN_FORMAT "', NULL%s)"
        "  WITH ORDINALITY AS message (lsn, xid, data, n) WHERE lsn <= '" LSN_FORMAT "'",
        (unsigned)xid, plugin->begin_size, (unsigned)xid, (unsigned)plugin->begin_byte,
        source->config->slot, LSN_PARTS(up_to), buffer_text(&options), LSN_PARTS(up_to));
    buffer_free(&options);
    if (result == NULL)
        return source_explain_failure(source, connection, error);
    first = allocated(PQunescapeBytea((const uint8_t *)PQgetvalue(result, 0, 2), &size));
    contents->last_lsn = result_lsn(result, 0, 0);
    contents->commit_lsn = result_lsn(result, 0, 1);
    contents->commit_time = plugin->commit_time((Bytes){first, size});
    PQfreemem(first);
    PQclear(result);
    return true;
}

bool last_commit_look_unfiltered(const Source *source, Connection *connection, Lsn up_to,
                                 uint64_t xid, SlotContents *contents, Error *error)
{
    SourceConfig config = *source->config;
    Source unfiltered = {.config = &config, .plugin = source->plugin};

    config.selection = selection_of_everything;
    config.publication_is_set = false;
    config.max_row_size = 1; /* the values are not wanted */
    return last_commit_look(&unfiltered, connection, up_to, xid, contents, error);
}
