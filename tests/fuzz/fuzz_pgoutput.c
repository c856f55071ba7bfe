/* A session's pgoutput messages, through the decoder and every format, with a made-up catalog. */
#include "fuzz.h"
#include "source/pgoutput/lookup.h"

/* What the catalog says of a table is in the low bits of its id, so the fuzzer chooses. */
enum { UNSELECTED = 1, DROPPED = 2, LEAF = 4, KEY_WITHHELD = 8, KEYLESS = 16 };
/* The same for a type, above the OID of its base type. */
enum { BASE_TYPE = 0xffff, ARRAY = 0x10000, SQL_ASCII = 0x20000 };

static bool next_xid(Connection *connection, uint64_t *xid, Error *error)
{
    (void)connection;
    (void)error;
    *xid = (UINT64_C(3) << 32) + 5;
    return true;
}

/* It need not match what was sent: the table may have been altered since. */
static Table *present_table(uint32_t id)
{
    TableNames names = {"public", "root", id & LEAF ? "public" : "", id & LEAF ? "leaf" : ""};
    Table *table = table_new(id, names, IDENTITY_DEFAULT);

    table_add_column(table, "v", "type", false, false);
    table_add_column(table, "id", "type", false, false);
    if (!(id & KEYLESS))
        table_add_key_column(table, 1);
    table_finish(table, (id & LEAF) != 0);
    return table;
}

/* Half of the tables never change, so that their descriptions are used again. */
static bool find_version(TableVersions *versions, Connection *connection, const Event *transaction,
                         uint32_t table_id, uint64_t *version, Error *error)
{
    (void)versions, (void)connection, (void)transaction, (void)error;
    *version = table_id % 2;
    return true;
}

static bool look_up(Connection *connection, const TableQuestion *question, TableFacts *facts,
                    Error *error)
{
    const SentRelation *sent = question->sent;

    (void)connection;
    (void)error;
    if (sent->id & UNSELECTED)
        return true;
    *facts = (TableFacts){.selected = true,
                          .present = sent->id & DROPPED ? NULL : present_table(sent->id),
                          .key_withheld = (sent->id & KEY_WITHHELD) != 0,
                          .types = xcalloc(sent->column_count, sizeof(ColumnType)),
                          .type_count = sent->column_count};
    for (size_t i = 0; i < sent->column_count; i++) {
        uint32_t oid = sent->columns[i].type_oid;

        facts->types[i] = (ColumnType){xstrdup("type"),
                                       {.kind = value_kind_of_type(oid & BASE_TYPE),
                                        .is_array = (oid & ARRAY) != 0,
                                        .delimiter = ',',
                                        .may_be_invalid = (oid & SQL_ASCII) != 0},
                                       false};
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SourceConfig config = {.slot = (char[]){"s"},
                           .selection = {.operations = (char[]){"insert,update,delete,truncate"},
                                         .origins = (char[]){""},
                                         .exclude_origins = (char[]){"x"},
                                         .exclude_columns = (char[]){"*.*.x"},
                                         .include_columns = (char[]){"t.*"},
                                         .message_prefixes = (char[]){"p*"},
                                         .notify_channels = (char[]){"j*"}},
                           .max_row_size = 200};
    bool in_transaction = false;
    Decoder *decoder = pgoutput_open_decoder(&(Source){.config = &config},
                                             (Lookup){NULL, next_xid, find_version, look_up},
                                             size % 2 == 0, checking_handler(&in_transaction));

    decode_parts(&pgoutput_plugin, decoder, &in_transaction, (Bytes){data, size});
    return 0;
}
