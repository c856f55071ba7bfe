/* A layout says which topics a format's records go to, and what those topics carry. */
#ifndef WALFERRY_FORMAT_LAYOUT_H
#define WALFERRY_FORMAT_LAYOUT_H

#include "event/operation.h"
#include "event/table.h"

/* How the name of a schema or a table becomes a part of a topic's name. */
typedef enum Spelling {
    SPELLING_ESCAPED, /* Other bytes than letters, digits and '_' become "-xx", so names differ. */
    SPELLING_REPLACED /* What Kafka refuses becomes '_', so two tables can get the same name. */
} Spelling;

typedef struct Layout {
    Spelling spelling;

    /* These follow sink.topic_prefix in the names of two of the pipeline's own topics. */
    const char *message_suffix;
    const char *transaction_suffix;

    /* Unless this is NULL, the heartbeats' topic has it before sink.topic_prefix, and no suffix. */
    const char *heartbeat_prefix;

    /* A partition counts as a table of its own: it has a topic, and a count in a summary. */
    bool topic_per_leaf;

    /* A Kafka key holds the names of its columns, so renaming one gives every row another key. */
    bool keys_have_names;

    /*
     * The subscribers of a table's topic know only rows and the application's truncates, and expect
     * a truncate once. The daemon's own marks, such as those of a copy, go to -schemas instead.
     */
    bool only_changes;

    /*
     * A transaction is announced by an OP_COMMIT that counts no events, and each of its events has
     * a rank. Notifications, and messages outside a transaction, are not counted.
     */
    bool brackets_transactions;

    /* A table's topic has bare rows, which name no table and cannot say "truncate". */
    bool is_flat;
} Layout;

/* Whether a table's topic gets this kind of truncate, if the application has made it. */
static inline bool layout_carries_truncate(const Layout *layout, Op op)
{
    return !layout->is_flat &&
           (!layout->only_changes || layout->topic_per_leaf || op == OP_TRUNCATE);
}

/* The names under which subscribers know a table's rows. */
static inline const char *layout_schema(const Layout *layout, const Table *table)
{
    return layout->topic_per_leaf ? table_own_schema(table) : table->schema;
}

static inline const char *layout_name(const Layout *layout, const Table *table)
{
    return layout->topic_per_leaf ? table_own_name(table) : table->name;
}

/* walferry's own topics, as the manual describes them. */
extern const Layout native_layout;

/*
 * Appends a template such as sink.topic_template, filled in for this table, with no limit on its
 * length. It reads only the table's names.
 */
void layout_add_table_name(const Layout *layout, const char *template, const char *prefix,
                           const Table *table, Buffer *out);

#endif
