/* How the rows of one description of a table become those that are published. */
#ifndef WALFERRY_TRANSFORM_SHAPE_H
#define WALFERRY_TRANSFORM_SHAPE_H

#include "config/config.h"
#include "event/outline.h"

/* Of two rules for one column, the later in this list wins. Outlines store the numbers. */
typedef enum Treatment {
    TREAT_PUBLISH,
    TREAT_HASH,
    TREAT_REDACT,
    TREAT_NULL,
    TREAT_OMIT
} Treatment;

/* Returns the setting that asks for it, such as "mask.hash". */
const char *treatment_setting(Treatment treatment);

/* What the rules ask of a table. There is a treatment for each of its columns. */
typedef struct Demands {
    const Treatment *treatments;
    const bool *hidden_defaults; /* NULL, or whether a published column's may be a hidden one's */
    const uint32_t *key;         /* the columns that [keys] has chosen */
    size_t key_count;            /* 0 if it has chosen none */
    bool key_is_unique;          /* An index is known to make that key unique. */
    bool is_outbox;
} Demands;

typedef struct ShapedColumn {
    Treatment treatment;
    uint32_t place; /* among the published columns, unless it is omitted */
} ShapedColumn;

/* All zeroes leaves a table as it is. */
typedef struct TableShape {
    Table *table;          /* as it is published, or NULL if that is as it came */
    ShapedColumn *columns; /* one for each column that it came with */
    bool has_derived_key;  /* as in Outline */

    /* A column is omitted only because it could not be told from a hidden one. */
    bool is_doubtful;
} TableShape;

/* Refuses demands that would hide a key, or choose one that the WAL does not hold. */
bool shape_check(const Selection *selection, const Table *table, const Demands *demands,
                 Error *error) MUST_CHECK;

/* If the demands have not passed the check, the result may be keyless, and suits only outlines. */
TableShape shape_make(const Table *table, const Demands *demands);
void shape_clear(TableShape *shape);

static inline const Table *shape_table(const TableShape *shape, const Table *table)
{
    return shape->table != NULL ? shape->table : table;
}

/*
 * Changes the outline that the shape was made from into that of the published rows. Its parts must
 * each have been allocated. `mask_key` is Shaping.mask_key of state.proto.
 */
void shape_outline(const TableShape *shape, const SinkConfig *config, uint64_t mask_key,
                   Outline *outline);

/* Returns the treatment of a column in such an outline. */
Treatment outline_treatment(const ColumnOutline *column);

#endif
