/*
 * options.h
 *		The options that a reader passes. docs/reference/plugin.md describes them.
 */
#ifndef WALFERRY_OPTIONS_H
#define WALFERRY_OPTIONS_H

#include "nodes/pg_list.h"

/* The most that one entry may hold. With a frame around it, it stays well under MaxAllocSize. */
#define ENTRY_SIZE_LIMIT (512 * 1024 * 1024)

typedef enum Operation
{
	OPERATION_INSERT,
	OPERATION_UPDATE,
	OPERATION_DELETE,
	OPERATION_TRUNCATE
} Operation;

#define OPERATION_COUNT (OPERATION_TRUNCATE + 1)

typedef struct Options
{
	/* Pattern lists in UTF-8, checked and never NULL. */
	const char *tables;
	const char *exclude_tables;
	const char *exclude_columns;
	const char *include_columns;
	const char *origins;
	const char *exclude_origins;
	const char *message_prefixes;
	const char *notify_channels;

	const char *publication; /* a name in the database's encoding, or NULL */

	bool operations[OPERATION_COUNT];
	bool truncate_by_leaf;
	bool table_changes;
	bool rosters;
	int max_row_bytes;
} Options;

/* Allocates in the current memory context. Any mistake is ERRCODE_INVALID_PARAMETER_VALUE. */
extern void options_parse(Options *options, List *given);

/* These take names in UTF-8. */
extern bool options_select_table(const Options *options, const char *schema, const char *table);
extern bool options_select_column(const Options *options, const char *schema, const char *table,
								  const char *column, bool is_key);
extern bool options_select_origin(const Options *options, const char *origin);
extern bool options_select_prefix(const Options *options, const char *prefix);
extern bool options_select_channel(const Options *options, const char *channel);

extern bool options_want_notifications(const Options *options);

#endif
