/* A session's pgoutput messages, through the decoder and every format, with a made-up catalog. */
#include "fuzz.h"
#include "source/pgoutput.h"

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
    static const char *const names[] = {"v", "id"};
    Table *table = xcalloc(1, sizeof(*table));

    *table = (Table){.id = id,
                     .schema = xstrdup("public"),
                     .name = xstrdup("root"),
                     .leaf_schema = xstrdup(id & LEAF ? "public" : ""),
                     .leaf_name = xstrdup(id & LEAF ? "leaf" : ""),
                     .columns = xcalloc(LENGTH_OF(names), sizeof(Column)),
                     .column_count = LENGTH_OF(names),
                     .key = xcalloc(1, sizeof(uint32_t)),
                     .key_count = id & KEYLESS ? 0 : 1,
                     .key_needs_leaf = (id & LEAF) != 0};
    table->key[0] = 1;
    for (size_t i = 0; i < LENGTH_OF(names); i++)
        table->columns[i] = (Column){
            .name = xstrdup(names[i]), .name_length = strlen(names[i]), .type = xstrdup("type")};
    return table;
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
    SourceConfig config = {.operations = (char[]){"insert,update,delete,truncate"},
                           .origins = (char[]){""},
                           .exclude_origins = (char[]){"x"},
                           .exclude_columns = (char[]){"*.*.x"},
                           .message_prefixes = (char[]){"p*"},
                           .notify_channels = (char[]){"j*"},
                           .max_row_size = 200};
    bool in_transaction = false;
    Decoder *decoder = pgoutput_open_decoder(&config, (Lookup){NULL, next_xid, look_up},
                                             size % 2 == 0, checking_handler(&in_transaction));

    decode_parts(&pgoutput_plugin, decoder, &in_transaction, (Bytes){data, size});
    return 0;
}
