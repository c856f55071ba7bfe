#include "source/landmark.h"

#include "source/slot.h"

/*
 * The start of a transaction's first message is picked by max(), so that the server holds no more.
 * It is the last beginning with that xid: the transaction's non-transactional messages come
 * earlier.
 */
bool landmark_look(Connection *connection, const char *slot, const Plugin *plugin, Lsn up_to,
                   uint64_t xid, Sighting *sighting, Error *error)
{
    Buffer options = {0};
    PGresult *result;
    uint8_t *first;
    size_t size = 0;

    plugin->list_options(connection->config, sql_add_option, &options);
    result = connection_query_row(
        connection, error,
        "SELECT max(lsn), '\\x' || substr(max((lpad(n::text, 20, '0') ||"
        "  encode(substr(data, 1, 1024), 'hex')) COLLATE \"C\")"
        "  FILTER (WHERE xid = '%u' AND substr(data, 1, 1) = '\\x%02x'), 21)"
        " FROM pg_logical_slot_peek_binary_changes('%s', '" LSN_FORMAT "', NULL%s)"
        "  WITH ORDINALITY AS message (lsn, xid, data, n) WHERE lsn <= '" LSN_FORMAT "'",
        (unsigned)xid, (unsigned)plugin->begin_byte, slot, LSN_PARTS(up_to), buffer_text(&options),
        LSN_PARTS(up_to));
    buffer_free(&options);
    if (result == NULL)
        return slot_explain_failure(connection, error);
    first = allocated(PQunescapeBytea((const uint8_t *)PQgetvalue(result, 0, 1), &size));
    sighting->last_lsn = result_lsn(result, 0, 0);
    sighting->commit_time = plugin->commit_time((Bytes){first, size});
    PQfreemem(first);
    PQclear(result);
    return true;
}
