/*
 * A catalog row gets a new xmin whenever it changes. So one short query gives each table a version,
 * and only the tables with a new one are read in full. Neither query takes a lock on a table.
 */
#include "drift/survey.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/relation.h"
#include "event/message.h"

enum { TABLES_PER_QUERY = 200 };

/* `line` is the table `c` with its ancestors, and `pub` the OID of the publication, or 0. */
#define FROM_TABLES_IN_LINE                                                                        \
    SQL_FROM_TABLES " CROSS JOIN LATERAL (SELECT %u::oid, CASE WHEN c.relispartition"              \
                    " THEN ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid))"            \
                    " ELSE ARRAY[c.oid] END OFFSET 0) AS l (pub, line)"

/* These catalog rows put the table under its root and into the publication. */
#define LINKS "pg_inherits AS x WHERE c.relispartition AND inhrelid = ANY (line)"
#define LISTINGS "pg_publication_rel AS x WHERE prpubid = pub AND prrelid = ANY (line)"
#define SCHEMA_LISTINGS                                                                            \
    "listed_schemas AS x WHERE pnpubid = pub"                                                      \
    " AND pnnspid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (line))"

#define MEMBERSHIP                                                                                 \
    "hashtextextended(ROW(pub, ARRAY(SELECT x.xmin FROM " LINKS " ORDER BY inhrelid),"             \
    " ARRAY(SELECT x.oid FROM " LISTINGS " ORDER BY 1),"                                           \
    " ARRAY(SELECT x.oid FROM " SCHEMA_LISTINGS " ORDER BY 1))::text, 0)"

/* This changes with any enum's labels, and with the attributes of any row type that is in use. */
#define TYPES_VERSION                                                                              \
    "ROW((SELECT sum(xmin::text::int8) FROM pg_enum), (SELECT sum(xmin::text::int8)"               \
    " FROM pg_attribute WHERE attrelid IN (SELECT coalesce(e.typrelid, t.typrelid)"                \
    "  FROM pg_depend JOIN pg_type AS t ON t.oid = refobjid"                                       \
    "  LEFT JOIN pg_type AS e ON e.oid = t.typelem"                                                \
    "  WHERE refclassid = 'pg_type'::regclass AND refobjid >= 16384 AND deptype = 'n')))"

#define VERSION                                                                                    \
    "hashtextextended(ROW(" SQL_TABLE_VERSION ", " MEMBERSHIP ","                                  \
    " (SELECT xmin FROM pg_namespace WHERE oid = c.relnamespace),"                                 \
    " CASE WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384)"    \
    " THEN " TYPES_VERSION " END)::text, 0) | 1"

/*
 * The rows of a table's system columns never change, so `birth` tells which command created it. A
 * rename or a new schema changes its row type, and attaching or detaching it changes every column.
 */
#define WITH_BIRTH "(x.xmin = birth.xmin AND x.cmin = birth.cmin)"
#define BY_BIRTH                                                                                   \
    "(age(x.xmin) NOT BETWEEN 0 AND age(birth.xmin)"                                               \
    " OR x.xmin = birth.xmin AND x.cmin::text::int8 <= birth.cmin::text::int8)"
#define IS_BORN                                                                                    \
    "c.relfilenode = c.oid AND EXISTS (SELECT FROM pg_attribute AS birth"                          \
    " WHERE attrelid = c.oid AND attnum = -1"                                                      \
    " AND EXISTS (SELECT FROM pg_type AS x WHERE oid = c.reltype AND " WITH_BIRTH ")"              \
    " AND EXISTS (SELECT FROM pg_attribute AS x WHERE x.attrelid = c.oid AND x.attnum > 0"         \
    "  AND " WITH_BIRTH ")"                                                                        \
    " AND EXISTS (SELECT FROM pg_type AS x WHERE oid = r.reltype AND " BY_BIRTH ")"                \
    " AND NOT EXISTS (SELECT FROM pg_namespace AS x"                                               \
    "  WHERE oid IN (c.relnamespace, r.relnamespace) AND NOT " BY_BIRTH ")"                        \
    " AND NOT EXISTS (SELECT FROM " LINKS " AND inhrelid <> c.oid AND NOT " BY_BIRTH ")"           \
    " AND (NOT EXISTS (SELECT FROM pg_publication WHERE oid = pub AND NOT puballtables)"           \
    "  OR EXISTS (SELECT FROM " LISTINGS " AND " BY_BIRTH ")"                                      \
    "  OR EXISTS (SELECT FROM " SCHEMA_LISTINGS " AND " BY_BIRTH ")))"

/*
 * The table has a new file, and has been altered since it last got its name or its place. So rows
 * may have been published from there that a rewrite has changed.
 */
#define IS_LATEST "age(x.xmin) BETWEEN 0 AND age(c.xmin) AND NOT x.xmin = birth.xmin"
#define IS_REWRITTEN_IN_PLACE                                                                      \
    "c.relfilenode <> c.oid AND EXISTS (SELECT FROM pg_attribute AS birth"                         \
    " WHERE attrelid = c.oid AND attnum = -1 AND NOT EXISTS (SELECT FROM ("                        \
    "  SELECT xmin FROM pg_type WHERE oid IN (c.reltype, r.reltype)"                               \
    "  UNION ALL SELECT xmin FROM pg_namespace WHERE oid = r.relnamespace"                         \
    "  UNION ALL SELECT x.xmin FROM " LINKS " UNION ALL SELECT x.xmin FROM " LISTINGS              \
    "  UNION ALL SELECT x.xmin FROM " SCHEMA_LISTINGS ") AS x WHERE " IS_LATEST "))"

#define IS_LISTED "EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid = pub)"

/* `held` lists the users' types that a value of the column `a` can hold, at any depth. */
#define HELD_TYPES                                                                                 \
    "LATERAL (SELECT CASE WHEN a.atttypid >= 16384 THEN ARRAY(WITH RECURSIVE h (id) AS"            \
    " (SELECT a.atttypid UNION SELECT next FROM h JOIN pg_type AS t ON t.oid = id, LATERAL"        \
    "  (VALUES (t.typbasetype), (t.typelem)"                                                       \
    "   UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)"        \
    "   UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid) AS i (next)"      \
    "  WHERE next >= 16384) TABLE h) END OFFSET 0) AS h (held)"

#define COLUMN_TYPE_JOINS SQL_VALUE_TYPE_JOINS("a.atttypid")

/* The query has a row for each column, or one for a table that has none. */
enum {
    ID,
    NAMES,
    ROOT_ID = NAMES + NAMES_WIDTH,
    UNLOGGED,
    LAST_NUMBER,
    KEY,
    TABLE_VERSION,
    FILE_ID,
    TOAST_ID,
    TABLE_MEMBERSHIP,
    NAME_VERSION,
    OWNERS,
    XID,
    BORN,
    REWRITTEN_IN_PLACE,
    LISTED,
    NUMBER,
    COLUMN_NAME,
    TYPE_ID,
    TYPE_MODIFIER,
    TYPE_NAME,
    PLAIN_TYPE_ID,
    NOT_NULL,
    GENERATED,
    VALUE_TYPE, /* and the two that follow it for result_missing_value() */
    HAS_MISSING = VALUE_TYPE + 3,
    COLUMN_VERSION,
    LABELS,
    ATTRIBUTES,
    OWN_NUMBER,
    IS_SENT
};

static bool has_lists(const Connection *connection)
{
    return PQserverVersion(connection->pg) >= 150000; /* of schemas, and of columns */
}

static const char *with_listed_schemas(const Connection *connection)
{
    return has_lists(connection)
               ? "WITH listed_schemas AS (SELECT *, xmin, cmin FROM pg_publication_namespace)"
               : "WITH listed_schemas AS (SELECT oid, oid AS pnpubid, oid AS pnnspid, xmin, cmin"
                 " FROM pg_publication WHERE false)";
}

bool survey_read_versions(Connection *connection, Catalog *catalog, Error *error)
{
    PGresult *result = connection_query(
        connection, error, "%s SELECT c.oid, " VERSION FROM_TABLES_IN_LINE SQL_WHERE_USER_TABLES,
        with_listed_schemas(connection), catalog->publication_id);

    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++) {
        CatalogTable *table = catalog_find(catalog, result_id(result, row, 0));

        if (table != NULL)
            table->version = (uint64_t)result_number(result, row, 1);
    }
    PQclear(result);
    return true;
}

/*
 * Such a leaf was created on its own, and attached by the same transaction. pg_partman makes its
 * empty ones like that too, so a server whose grammar lacks the two commands is given the benefit.
 */
bool survey_may_hold_moved_rows(Connection *connection, uint32_t id, bool *may, Error *error)
{
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT EXISTS (SELECT FROM pg_get_keywords() WHERE word = 'split') AND EXISTS"
        " (SELECT FROM pg_attribute AS birth JOIN pg_inherits AS link ON inhrelid = attrelid"
        "  WHERE attrelid = %u AND attnum = -1 AND link.xmin = birth.xmin AND NOT EXISTS"
        "  (SELECT FROM pg_attribute AS x WHERE x.attrelid = birth.attrelid AND x.attnum > 0"
        "   AND " WITH_BIRTH "))",
        id);

    if (result == NULL)
        return false;
    *may = result_bool(result, 0, 0);
    PQclear(result);
    return true;
}

uint64_t survey_stored_version(const TableState *table)
{
    WireReader reader = wire_reader(table->fingerprint.data, table->fingerprint.size);
    WireField field;

    /* It is asked of every table at every scan, and is the message's first field. */
    return table->fingerprint.size > 0 && wire_next(&reader, &field) && field.number == 1
               ? field.value
               : 0;
}

uint64_t survey_hash_labels(const char *labels, uint32_t *count)
{
    size_t size = 0;
    uint32_t taken = 0;

    for (; taken < *count && labels[size] != '\0'; size++)
        taken += labels[size] == ',';
    *count = taken;
    return bytes_hash(HASH_START, (Bytes){(const uint8_t *)labels, size});
}

static PGresult *ask(Connection *connection, const Catalog *catalog, const char *ids, Error *error)
{
    return connection_query(
        connection, error,
        "%s, tables AS MATERIALIZED (SELECT c.oid AS id, " SQL_TABLE_NAMES ","
        " r.oid AS root, c.relpersistence = 'u', r.relnatts,"
        " (SELECT string_agg(a.attnum::text, ' ' ORDER BY k) FROM pg_index AS i"
        "  CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS k"
        "  JOIN pg_attribute AS own ON own.attrelid = c.oid AND own.attnum = i.indkey[k]"
        "  JOIN pg_attribute AS a ON a.attrelid = r.oid AND a.attname = own.attname"
        "  WHERE " SQL_IS_KEY_INDEX "), " VERSION ", c.relfilenode, c.reltoastrelid, " MEMBERSHIP
        ", hashtextextended(ARRAY(SELECT xmin FROM pg_type WHERE oid IN (c.reltype, r.reltype)"
        "  ORDER BY oid)::text, 0), c.relowner::int8 << 32 | r.relowner::int8, c.xmin, " IS_BORN
        ", " IS_REWRITTEN_IN_PLACE ", " IS_LISTED FROM_TABLES_IN_LINE " WHERE c.oid = ANY ('{%s}'))"
        " SELECT tables.*, a.attnum, a.attname, a.atttypid, a.atttypmod,"
        " format_type(a.atttypid, a.atttypmod), b.oid, a.attnotnull, a.attgenerated = 's',"
        " " SQL_VALUE_TYPE_COLUMNS ", " SQL_MISSING_VALUE ", own.atthasmissing, own.xmin,"
        " (SELECT string_agg(hashtext(enumlabel::text COLLATE \"C\") || ',', '' ORDER BY oid)"
        "  FROM pg_enum WHERE enumtypid = ANY (held)),"
        " (SELECT sum(hashtext(attrelid || '.' || attnum)) FROM pg_type AS t JOIN pg_attribute"
        "  ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped WHERE t.oid = ANY (held)),"
        " own.attnum, a.attgenerated <> 'v'"
        "  AND NOT EXISTS (SELECT FROM (SELECT id, %u::oid) AS c (oid, pub) WHERE %s)"
        " FROM tables LEFT JOIN pg_attribute AS a ON a.attrelid = root AND a.attnum > 0"
        "  AND NOT a.attisdropped"
        " LEFT JOIN pg_attribute AS own ON own.attrelid = id AND own.attname = a.attname"
        " CROSS JOIN " HELD_TYPES COLUMN_TYPE_JOINS " ORDER BY id, a.attnum",
        with_listed_schemas(connection), catalog->publication_id, ids, catalog->publication_id,
        has_lists(connection) ? SQL_IS_UNLISTED("c.pub") : "false");
}

static void add_column(const Connection *connection, const PGresult *result, int row, char *name,
                       Surveyed *table)
{
    ColumnOutline *column = xcalloc(1, sizeof(*column));
    ColumnFingerprint *print = xcalloc(1, sizeof(*print));
    size_t place = table->outline.n_columns++;
    Buffer missing = {0};

    walferry__v1__column_outline__init(column);
    column->number = result_id(result, row, NUMBER);
    column->name = name;
    column->type_id = result_id(result, row, TYPE_ID);
    column->type_modifier = (int32_t)result_number(result, row, TYPE_MODIFIER);
    column->type = result_name(result, row, TYPE_NAME);
    column->plain_type_id = result_id(result, row, PLAIN_TYPE_ID);
    column->not_null = result_bool(result, row, NOT_NULL);
    column->generated = result_bool(result, row, GENERATED);
    result_missing_value(connection, result, row, VALUE_TYPE, &missing);
    column->missing = binary_of_bytes(buffer_bytes(&missing));
    table->outline.columns[place] = column;

    walferry__v1__column_fingerprint__init(print);
    print->version = result_id(result, row, COLUMN_VERSION);
    print->label_count = UINT32_MAX;
    table->labels[place] = PQgetvalue(result, row, LABELS);
    print->labels = survey_hash_labels(table->labels[place], &print->label_count);
    print->attributes = (uint64_t)result_number(result, row, ATTRIBUTES);
    table->has_missing[place] = result_bool(result, row, HAS_MISSING);
    table->fingerprint.columns[table->fingerprint.n_columns++] = print;
}

static bool is_in_key(const char *numbers, uint32_t number)
{
    for (char *rest; *numbers != '\0'; numbers = rest) {
        if (strtoul(numbers, &rest, 10) == number)
            return true;
    }
    return false;
}

static void add_key(Outline *outline, const char *numbers)
{
    for (char *rest; *numbers != '\0'; numbers = rest) {
        unsigned long number = strtoul(numbers, &rest, 10);

        for (uint32_t i = 0; i < outline->n_columns; i++) {
            if (outline->columns[i]->number == number)
                outline->key[outline->n_key++] = i;
        }
    }
}

/* Reads the table whose rows are those from `first` up to `end`. */
static void read_table(const Connection *connection, const Selection *selection,
                       const PGresult *result, int first, int end, Surveyed *table)
{
    size_t room = (size_t)(end - first);
    Outline *outline = &table->outline;
    Fingerprint *print = &table->fingerprint;

    walferry__v1__outline__init(outline);
    outline->schema = result_name(result, first, NAMES + NAMES_SCHEMA);
    outline->name = result_name(result, first, NAMES + NAMES_NAME);
    outline->leaf_schema = result_name(result, first, NAMES + NAMES_LEAF_SCHEMA);
    outline->leaf_name = result_name(result, first, NAMES + NAMES_LEAF_NAME);
    outline->root_id = result_id(result, first, ROOT_ID);
    outline->unlogged = result_bool(result, first, UNLOGGED);
    outline->selected = selection_has_table(selection, outline->schema, outline->name);
    outline->replica_identity =
        (Walferry__V1__ReplicaIdentity)result_id(result, first, NAMES + NAMES_IDENTITY);
    outline->last_number = result_id(result, first, LAST_NUMBER);
    outline->columns = xcalloc(room, sizeof(ColumnOutline *));
    outline->key = xcalloc(strlen(PQgetvalue(result, first, KEY)), sizeof(uint32_t));

    walferry__v1__fingerprint__init(print);
    print->version = (uint64_t)result_number(result, first, TABLE_VERSION);
    print->file = result_id(result, first, FILE_ID);
    print->toast = result_id(result, first, TOAST_ID);
    print->membership = (uint64_t)result_number(result, first, TABLE_MEMBERSHIP);
    print->name_version = (uint64_t)result_number(result, first, NAME_VERSION);
    print->owners = (uint64_t)result_number(result, first, OWNERS);
    print->columns = xcalloc(room, sizeof(ColumnFingerprint *));
    table->labels = xcalloc(room, sizeof(char *));
    table->has_missing = xcalloc(room, sizeof(bool));
    table->roster.kind = ROSTER_NUMBERED;
    table->xid = result_id(result, first, XID);
    table->is_born = result_bool(result, first, BORN);
    table->is_rewritten_in_place = result_bool(result, first, REWRITTEN_IN_PLACE);
    table->can_be_unlogged = !result_bool(result, first, LISTED);

    for (int row = first; row < end && !PQgetisnull(result, row, NUMBER); row++) {
        char *name = result_name(result, row, COLUMN_NAME);

        roster_add(&table->roster, result_id(result, row, OWN_NUMBER), name);
        if (result_bool(result, row, IS_SENT) &&
            selection_has_column(
                selection, outline->schema, outline->name, name,
                is_in_key(PQgetvalue(result, first, KEY), result_id(result, row, NUMBER))))
            add_column(connection, result, row, name, table);
        else
            free(name);
    }
    add_key(outline, PQgetvalue(result, first, KEY));
}

static void surveyed_free(Surveyed *table)
{
    Outline *outline = &table->outline;

    for (size_t i = 0; i < outline->n_columns; i++) {
        message_free(outline->columns[i]);
        free(table->fingerprint.columns[i]);
    }
    free(outline->schema);
    free(outline->name);
    free(outline->leaf_schema);
    free(outline->leaf_name);
    free(outline->columns);
    free(outline->key);
    free(table->fingerprint.columns);
    free(table->labels);
    free(table->has_missing);
    roster_free(&table->roster);
}

void surveyed_keep_columns(Surveyed *table, const bool *kept)
{
    Fingerprint *print = &table->fingerprint;
    size_t count = 0;

    for (size_t i = 0; i < print->n_columns; i++) {
        if (!kept[i]) {
            free(print->columns[i]);
            continue;
        }
        print->columns[count] = print->columns[i];
        table->labels[count] = table->labels[i];
        table->has_missing[count++] = table->has_missing[i];
    }
    print->n_columns = count;
}

bool survey_read(Connection *connection, const Selection *selection, const Catalog *catalog,
                 const CatalogTable *const *tables, size_t count,
                 bool (*take)(void *context, Surveyed *table, Error *error), void *context,
                 Error *error)
{
    bool ok = true;

    for (size_t done = 0; ok && done < count;) {
        Buffer ids = {0};
        PGresult *result;

        for (int i = 0; i < TABLES_PER_QUERY && done < count; i++)
            buffer_printf(&ids, "%s%u", i > 0 ? "," : "", tables[done++]->id);
        result = ask(connection, catalog, buffer_text(&ids), error);
        buffer_free(&ids);
        if (result == NULL)
            return false;
        for (int first = 0, end = 0; ok && first < PQntuples(result); first = end) {
            Surveyed table = {.found = catalog_find(catalog, result_id(result, first, ID))};

            while (end < PQntuples(result) && result_id(result, end, ID) == table.found->id)
                end++;
            read_table(connection, selection, result, first, end, &table);
            if (table.outline.root_id == table.found->root_id &&
                table.outline.unlogged == table.found->unlogged &&
                names_have_same_table(outline_names(&table.outline),
                                      (TableNames){table.found->schema, table.found->name, "", ""}))
                ok = take(context, &table, error);
            surveyed_free(&table);
        }
        PQclear(result);
    }
    return ok;
}
