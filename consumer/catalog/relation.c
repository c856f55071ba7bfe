#include "catalog/relation.h"

#include <stdlib.h>

#include "base/text.h"
#include "catalog/catalog.h"

enum { MAX_MISSING_SIZE = 8192 };

#define COLUMN_TYPE_JOINS SQL_VALUE_TYPE_JOINS("a.atttypid")
#define OWN_IS_KEY_COLUMN SQL_IS_KEY_COLUMN("own")
#define KEY_COLUMN_TYPE SQL_BASE_TYPE("a.atttypid")

/*
 * An operator is named with its schema, since under our search_path an extension's type would get
 * another type's order.
 */
#define OPERATOR_OF(strategy)                                                                      \
    "(SELECT format('OPERATOR(%%s.%%s)', p.oprnamespace::regnamespace, p.oprname)"                 \
    " FROM pg_amop AS m JOIN pg_operator AS p ON p.oid = m.amopopr"                                \
    " WHERE m.amopfamily = o.opcfamily AND m.amoplefttype = o.opcintype"                           \
    " AND m.amoprighttype = o.opcintype AND m.amopmethod = 403 AND m.amopstrategy = " strategy ")"
#define KEY_OPERATORS                                                                              \
    OPERATOR_OF("1")                                                                               \
    ", " OPERATOR_OF("5") ", " OPERATOR_OF("3") ", " OPERATOR_OF("2") ", " OPERATOR_OF("4")

/* Each of these is about the key column `a`, whose place in the index `i` is `k`. */
#define KEY_COLUMN_IS_CLOSED                                                                       \
    "EXISTS (SELECT FROM (SELECT typnamespace FROM pg_type WHERE oid = " KEY_COLUMN_TYPE           \
    " UNION ALL SELECT collnamespace FROM pg_collation WHERE oid = i.indcollation[k]"              \
    " UNION ALL SELECT oprnamespace FROM pg_amop JOIN pg_operator AS p ON p.oid = amopopr"         \
    "  WHERE amopfamily = o.opcfamily AND amoplefttype = o.opcintype"                              \
    "  AND amoprighttype = o.opcintype) AS named (id) WHERE NOT has_schema_privilege(id, "         \
    "'USAGE'))"
#define KEY_COLLATION_HAS_DRIFTED                                                                  \
    "(SELECT CASE WHEN collprovider = 'd' THEN %s"                                                 \
    " ELSE collversion <> pg_collation_actual_version(oid) END"                                    \
    " FROM pg_collation WHERE oid = i.indcollation[k])"

/* PostgreSQL records the version of a database's default collation from 15 on. */
#define DEFAULT_COLLATION_HAS_DRIFTED                                                              \
    "(SELECT datcollversion <> pg_database_collation_actual_version(d.oid)"                        \
    " FROM pg_database AS d WHERE datname = current_database())"

/* The columns of the query in read_columns(). */
enum {
    COLUMN_NAME,
    COLUMN_TYPE,
    COLUMN_NOT_NULL,
    COLUMN_GENERATED,
    COLUMN_VALUE_TYPE, /* and the two that follow it for result_missing_value() */
    COLUMN_NUMBER = COLUMN_VALUE_TYPE + 3,
    COLUMN_IS_SENT,
    COLUMN_IS_KEY,
    COLUMN_OWN_NUMBER
};

/* The columns of the query in read_key(). */
enum {
    INDEX_NAME,
    INDEX_NUMBER,
    INDEX_TYPE,
    INDEX_COLLATION,
    INDEX_DESCENDS,
    INDEX_LESS,
    INDEX_GREATER,
    INDEX_EQUAL,
    INDEX_AT_MOST,
    INDEX_AT_LEAST,
    INDEX_IS_CLOSED,
    INDEX_HAS_DRIFTED
};

static void add_to_shape(Relation *relation, const PGresult *result, int row, int column)
{
    Bytes text = bytes_of(PQgetvalue(result, row, column));

    text.size++;
    relation->shape = bytes_hash(relation->shape, text) | 1;
}

Table *result_table(const PGresult *result, int row, int column, uint32_t id)
{
    char *schema = result_name(result, row, column + NAMES_SCHEMA);
    char *name = result_name(result, row, column + NAMES_NAME);
    char *leaf_schema = result_name(result, row, column + NAMES_LEAF_SCHEMA);
    char *leaf_name = result_name(result, row, column + NAMES_LEAF_NAME);
    Table *table = table_new(id, (TableNames){schema, name, leaf_schema, leaf_name},
                             (ReplicaIdentity)result_number(result, row, column + NAMES_IDENTITY));

    free(schema);
    free(name);
    free(leaf_schema);
    free(leaf_name);
    return table;
}

static bool read_names(Connection *connection, uint32_t id, Relation *relation, Error *error)
{
    enum { FILE_ID = NAMES_WIDTH, ROOT_ID };
    PGresult *result = connection_query_row(
        connection, error,
        "SELECT " SQL_TABLE_NAMES ", c.relfilenode, r.oid" SQL_FROM_TABLES " WHERE c.oid = %u", id);

    if (result == NULL)
        return false;
    relation->table = result_table(result, 0, 0, id);
    add_to_shape(relation, result, 0, NAMES_SCHEMA);
    add_to_shape(relation, result, 0, NAMES_NAME);
    add_to_shape(relation, result, 0, FILE_ID);
    relation->root_id = relation->table->root_id = result_id(result, 0, ROOT_ID);
    PQclear(result);
    return true;
}

ValueType result_value_type(const Connection *connection, const PGresult *result, int row,
                            int column)
{
    return (ValueType){.kind = value_kind_of_type(result_id(result, row, column)),
                       .is_array = !PQgetisnull(result, row, column + 1),
                       .delimiter = PQgetvalue(result, row, column + 1)[0],
                       .may_be_invalid = connection_has_encoding(connection, "SQL_ASCII")};
}

void result_missing_value(const Connection *connection, const PGresult *result, int row, int column,
                          Buffer *out)
{
    ValueType type = result_value_type(connection, result, row, column);

    if (!PQgetisnull(result, row, column + 2) &&
        (!text_to_value(&type, bytes_of(PQgetvalue(result, row, column + 2)), out) ||
         out->size > MAX_MISSING_SIZE))
        out->size = 0;
}

static void add_column(const Connection *connection, const Selection *selection, Relation *relation,
                       const PGresult *result, int row)
{
    Table *table = relation->table;
    char *name = result_name(result, row, COLUMN_NAME);
    char *type = result_name(result, row, COLUMN_TYPE);
    Buffer identifier = {0};
    Buffer missing = {0};

    if (result_bool(result, row, COLUMN_IS_SENT) &&
        selection_has_column(selection, table->schema, table->name, name,
                             result_bool(result, row, COLUMN_IS_KEY))) {
        sql_add_identifier(&identifier, PQgetvalue(result, row, COLUMN_NAME));
        relation->identifiers[table->column_count] = buffer_take_text(&identifier);
        relation->types[table->column_count] =
            result_value_type(connection, result, row, COLUMN_VALUE_TYPE);
        table_add_column(table, name, type, result_bool(result, row, COLUMN_NOT_NULL),
                         result_bool(result, row, COLUMN_GENERATED));
        result_missing_value(connection, result, row, COLUMN_VALUE_TYPE, &missing);
        table_number_column(table, (uint32_t)table->column_count - 1,
                            result_id(result, row, COLUMN_NUMBER), buffer_bytes(&missing));
    }
    table->roster.kind = ROSTER_NUMBERED;
    roster_add(&table->roster, result_id(result, row, COLUMN_OWN_NUMBER), name);
    buffer_free(&missing);
    free(name);
    free(type);
}

/*
 * A partition gets its root's columns, so that all of a partitioned table's rows look alike. From
 * PostgreSQL 18 on, NOT NULL can be NOT VALID, and older rows may then hold NULL.
 */
static bool read_columns(Connection *connection, const Selection *selection, Relation *relation,
                         const char *condition, Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull AND NOT EXISTS"
        " (SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'n'"
        "  AND NOT convalidated AND conkey = ARRAY[a.attnum]),"
        " a.attgenerated = 's', " SQL_VALUE_TYPE_COLUMNS ", " SQL_MISSING_VALUE ", a.attnum,"
        " a.attgenerated <> 'v' AND %s, " OWN_IS_KEY_COLUMN ", own.attnum"
        " FROM pg_attribute AS a" COLUMN_TYPE_JOINS " JOIN pg_class AS c ON c.oid = %u"
        " LEFT JOIN pg_attribute AS own ON own.attrelid = c.oid AND own.attname = a.attname"
        " WHERE a.attrelid = %u AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum",
        condition != NULL ? condition : "true", relation->table->id, relation->root_id);

    if (result == NULL)
        return false;
    relation->types = xcalloc((size_t)PQntuples(result), sizeof(ValueType));
    relation->identifiers = xcalloc((size_t)PQntuples(result), sizeof(char *));
    for (int row = 0; row < PQntuples(result); row++)
        add_column(connection, selection, relation, result, row);
    PQclear(result);
    return true;
}

/* Returns the column count if there is no such column. */
static uint32_t find_column(const Table *table, const char *raw_name)
{
    char *name = utf8_name(raw_name);
    uint32_t index = table_find_column(table, name);

    free(name);
    return index;
}

static bool check_key_columns(const Selection *selection, Relation *relation,
                              const PGresult *result, Error *error)
{
    const Table *table = relation->table;
    bool ok = true;

    for (int row = 0; ok && row < PQntuples(result); row++) {
        char *name = result_name(result, row, INDEX_NAME);

        if (selection_excludes_column(selection, table->schema, table->name, name))
            ok = selection_refuse_key(table->schema, table->name, name, error);
        relation->key_withheld |= table_find_column(table, name) == table->column_count;
        free(name);
    }
    return ok;
}

static void add_key_column(Relation *relation, const PGresult *result, int row)
{
    Table *table = relation->table;
    uint32_t column = find_column(table, PQgetvalue(result, row, INDEX_NAME));
    bool descends = result_bool(result, row, INDEX_DESCENDS);

    for (int i = INDEX_NUMBER; i <= INDEX_LESS; i++)
        add_to_shape(relation, result, row, i);
    table_add_key_column(table, column);
    relation->key[row] = (KeyColumn){
        .expression =
            xprintf("%s::%s%s", relation->identifiers[column], PQgetvalue(result, row, INDEX_TYPE),
                    PQgetvalue(result, row, INDEX_COLLATION)),
        .type = xstrdup(PQgetvalue(result, row, INDEX_TYPE)),
        .precedes = xstrdup(PQgetvalue(result, row, descends ? INDEX_GREATER : INDEX_LESS)),
        .follows = xstrdup(PQgetvalue(result, row, descends ? INDEX_LESS : INDEX_GREATER)),
        .not_after = xstrdup(PQgetvalue(result, row, descends ? INDEX_AT_LEAST : INDEX_AT_MOST)),
        .equals = xstrdup(
            PQgetisnull(result, row, INDEX_EQUAL) ? "=" : PQgetvalue(result, row, INDEX_EQUAL)),
        .is_closed = result_bool(result, row, INDEX_IS_CLOSED)};
    relation->key_is_closed |= relation->key[row].is_closed;
    relation->key_has_drifted |= result_bool(result, row, INDEX_HAS_DRIFTED);
}

static bool read_key(Connection *connection, const Selection *selection, Relation *relation,
                     Error *error)
{
    PGresult *result = connection_query(
        connection, error,
        "SELECT a.attname, a.attnum, format_type(" KEY_COLUMN_TYPE ", -1),"
        " ' COLLATE ' || (SELECT format('%%s.%%I', collnamespace::regnamespace, collname)"
        "  FROM pg_collation WHERE oid = i.indcollation[k]),"
        " i.indoption[k] & 1 = 1, " KEY_OPERATORS ", " KEY_COLUMN_IS_CLOSED
        ", " KEY_COLLATION_HAS_DRIFTED " FROM pg_class AS c JOIN pg_index AS i ON " SQL_IS_KEY_INDEX
        " CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS k"
        " JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]"
        " JOIN pg_opclass AS o ON o.oid = i.indclass[k] WHERE c.oid = %u ORDER BY k",
        PQserverVersion(connection->pg) >= 150000 ? DEFAULT_COLLATION_HAS_DRIFTED : "false",
        relation->table->id);
    bool ok = result != NULL && check_key_columns(selection, relation, result, error);

    if (ok)
        relation->key = xcalloc((size_t)PQntuples(result), sizeof(KeyColumn));
    for (int row = 0; ok && !relation->key_withheld && row < PQntuples(result); row++)
        add_key_column(relation, result, row);
    PQclear(result);
    return ok;
}

/* A column that a table is partitioned by, in an expression too, depends internally on it. */
static bool read_key_scope(Connection *connection, const Table *table, bool *needs_leaf,
                           Error *error)
{
    PGresult *result;

    if (!table_is_leaf(table) || table->key_count == 0)
        return true;
    result = connection_query(
        connection, error,
        "SELECT a.attname FROM pg_partition_ancestors(%u) AS p JOIN pg_depend AS d"
        " ON d.classid = 'pg_class'::regclass AND d.objid = p.relid AND d.deptype = 'i'"
        " AND d.refclassid = d.classid AND d.refobjid = d.objid"
        " LEFT JOIN pg_attribute AS a ON a.attrelid = d.objid AND a.attnum = d.objsubid",
        table->id);
    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++)
        *needs_leaf |= !table_is_key_column(table, find_column(table, PQgetvalue(result, row, 0)));
    PQclear(result);
    return true;
}

Relation *relation_read(Connection *connection, const Selection *selection, uint32_t id,
                        const char *column_condition, Error *error)
{
    Relation *relation = xcalloc(1, sizeof(*relation));
    bool key_needs_leaf = false;

    relation->owners = 1;
    relation->shape = HASH_START;
    if (!read_names(connection, id, relation, error)) {
        free(relation);
        return NULL;
    }
    if (!read_columns(connection, selection, relation, column_condition, error) ||
        !read_key(connection, selection, relation, error) ||
        !read_key_scope(connection, relation->table, &key_needs_leaf, error)) {
        relation_free(relation);
        return NULL;
    }
    table_finish(relation->table, key_needs_leaf);
    return relation;
}

Relation *relation_share(Relation *relation)
{
    relation->owners++;
    return relation;
}

void relation_free(Relation *relation)
{
    if (relation != NULL && --relation->owners == 0)
        table_free(relation_unwrap(relation));
}

Table *relation_unwrap(Relation *relation)
{
    Table *table = relation->table;

    for (size_t i = 0; i < relation->table->column_count; i++)
        free(relation->identifiers[i]);
    for (size_t i = 0; i < relation->table->key_count; i++) {
        free(relation->key[i].expression);
        free(relation->key[i].type);
        free(relation->key[i].equals);
        free(relation->key[i].precedes);
        free(relation->key[i].follows);
        free(relation->key[i].not_after);
    }
    free(relation->key);
    free(relation->identifiers);
    free(relation->types);
    free(relation->row_filter);
    free(relation);
    return table;
}
