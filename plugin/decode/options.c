/*
 * options.c
 *		The options that a reader passes to the plugin, and what they select.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/varlena.h"

#include "decode/options.h"
#include "decode/utf8.h"
#include "pattern.h"

#define PROTO_VERSION 1
#define DEFAULT_MAX_ROW_BYTES (256 * 1024 * 1024)

typedef struct OptionSpec OptionSpec;

struct OptionSpec
{
	const char *name;
	void (*parse)(Options *options, const OptionSpec *spec, const char *value);
	const char *example;

	Size offset; /* in Options, of a pattern list or a switch */
	int parts;   /* of a name in a pattern list */
};

static void
reject_value(const OptionSpec *spec, const char *value, const char *problem)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("invalid value \"%s\" for walferry option \"%s\": %s", value, spec->name, problem),
		errhint("A valid value is: %s", spec->example));
}

static void
parse_proto_version(Options *options pg_attribute_unused(), const OptionSpec *spec,
					const char *value)
{
	int version;

	if (!parse_int(value, &version, 0, NULL))
		reject_value(spec, value, "it is not an integer");
	if (version != PROTO_VERSION)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("walferry option \"%s\" is %d, but this plugin supports only version %d",
					   spec->name, version, PROTO_VERSION),
				version > PROTO_VERSION
					? errhint("Upgrade the walferry plugin on the database server.")
					: errhint("Upgrade the walferry daemon, or whatever reads the slot."));
}

static void
parse_patterns(Options *options, const OptionSpec *spec, const char *value)
{
	const char *list = utf8_name(value);
	const char *problem = pattern_list_check(list, spec->parts);

	if (problem != NULL)
		reject_value(spec, value, problem);
	*(const char **) ((char *) options + spec->offset) = list;
}

static void
parse_operations(Options *options, const OptionSpec *spec, const char *value)
{
	static const char *const names[OPERATION_COUNT] = {[OPERATION_INSERT] = "insert",
													   [OPERATION_UPDATE] = "update",
													   [OPERATION_DELETE] = "delete",
													   [OPERATION_TRUNCATE] = "truncate"};
	List *words;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(value), ',', &words))
		reject_value(spec, value, "it is not a comma-separated list");
	/*
	 * An empty list could mean all operations, as it does for tables, or none. We refuse it,
	 * because a wrong guess would lose changes.
	 */
	if (words == NIL)
		reject_value(spec, value, "the list is empty");

	memset(options->operations, 0, sizeof(options->operations));
	foreach (cell, words)
	{
		const char *word = lfirst(cell);
		int i = 0;

		while (i < OPERATION_COUNT && strcmp(word, names[i]) != 0)
			i++;
		if (i == OPERATION_COUNT)
			reject_value(spec, value, psprintf("\"%s\" is not an operation", word));
		else
			options->operations[i] = true;
	}
}

static void
parse_max_row_bytes(Options *options, const OptionSpec *spec, const char *value)
{
	if (!parse_int(value, &options->max_row_bytes, GUC_UNIT_BYTE, NULL) ||
		options->max_row_bytes < 1 || options->max_row_bytes > ENTRY_SIZE_LIMIT)
		reject_value(spec, value,
					 psprintf("it is not a size from 1 to %d bytes", ENTRY_SIZE_LIMIT));
}

static void
parse_switch(Options *options, const OptionSpec *spec, const char *value)
{
	if (!parse_bool(value, (bool *) ((char *) options + spec->offset)))
		reject_value(spec, value, "it is not a Boolean");
}

static void
parse_publication(Options *options, const OptionSpec *spec, const char *value)
{
	if (value[0] == '\0' || strlen(value) >= NAMEDATALEN)
		reject_value(spec, value, psprintf("a name has 1 to %d bytes", NAMEDATALEN - 1));
	options->publication = pstrdup(value);
}

static const OptionSpec specs[] = {
	{"proto_version", parse_proto_version, "1", 0, 0},
	{"tables", parse_patterns, "public.orders, audit.*", offsetof(Options, tables), 2},
	{"exclude_tables", parse_patterns, "public.orders, audit.*", offsetof(Options, exclude_tables),
	 2},
	{"exclude_columns", parse_patterns, "public.users.password, *.ssn",
	 offsetof(Options, exclude_columns), 3},
	{"include_columns", parse_patterns, "public.users.id, public.users.name",
	 offsetof(Options, include_columns), 3},
	{"publication", parse_publication, "shop", 0, 0},
	{"operations", parse_operations, "insert, update, delete, truncate", 0, 0},
	{"origins", parse_patterns, "local, pg_*", offsetof(Options, origins), 1},
	{"exclude_origins", parse_patterns, "local, pg_*", offsetof(Options, exclude_origins), 1},
	{"max_row_bytes", parse_max_row_bytes, "256MB", 0, 0},
	{"message_prefixes", parse_patterns, "outbox, audit.*", offsetof(Options, message_prefixes), 1},
	{"notify_channels", parse_patterns, "jobs, cache_*", offsetof(Options, notify_channels), 1},
	{"truncate_by_leaf", parse_switch, "on", offsetof(Options, truncate_by_leaf), 0},
	{"table_changes", parse_switch, "on", offsetof(Options, table_changes), 0},
	{"rosters", parse_switch, "on", offsetof(Options, rosters), 0},
};

static const OptionSpec *
find_spec(const char *name)
{
	StringInfoData known;

	for (Size i = 0; i < lengthof(specs); i++)
	{
		if (strcmp(name, specs[i].name) == 0)
			return &specs[i];
	}

	initStringInfo(&known);
	for (Size i = 0; i < lengthof(specs); i++)
		appendStringInfo(&known, "%s%s", i > 0 ? ", " : "", specs[i].name);
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("unknown walferry option \"%s\"", name),
		errdetail("The options are: %s.", known.data),
		errhint("If a later release has it, upgrade the walferry plugin on the database server."));
	pg_unreachable();
}

void
options_parse(Options *options, List *given)
{
	bool seen[lengthof(specs)] = {false};
	ListCell *cell;

	*options = (Options){.tables = "",
						 .exclude_tables = "",
						 .exclude_columns = "",
						 .include_columns = "",
						 .origins = "",
						 .exclude_origins = "",
						 .message_prefixes = "",
						 .notify_channels = "",
						 .operations = {true, true, true, true},
						 .max_row_bytes = DEFAULT_MAX_ROW_BYTES};

	foreach (cell, given)
	{
		DefElem *option = lfirst_node(DefElem, cell);
		const OptionSpec *spec = find_spec(option->defname);

		if (seen[spec - specs])
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("walferry option \"%s\" is given more than once", spec->name),
					errhint("Give it once. The items of a list are separated by commas."));
		if (option->arg == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("walferry option \"%s\" needs a value", spec->name),
					errhint("A valid value is: %s", spec->example));
		seen[spec - specs] = true;
		spec->parse(options, spec, defGetString(option));
	}

	/* Some changes of a publication invalidate no table by name, and so would go unreported. */
	if (options->publication != NULL && options->table_changes)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("walferry options \"publication\" and \"table_changes\" cannot be used "
					   "together"),
				errhint("Select with \"tables\" and \"include_columns\" instead."));
}

static bool
selects(const char *include, const char *exclude, const char *const *names, int parts)
{
	return (pattern_list_is_empty(include) || pattern_list_matches(include, names, parts)) &&
		   !pattern_list_matches(exclude, names, parts);
}

bool
options_select_table(const Options *options, const char *schema, const char *table)
{
	const char *const names[] = {schema, table};

	return selects(options->tables, options->exclude_tables, names, lengthof(names));
}

bool
options_select_column(const Options *options, const char *schema, const char *table,
					  const char *column, bool is_key)
{
	const char *const names[] = {schema, table, column};

	return !pattern_list_matches(options->exclude_columns, names, lengthof(names)) &&
		   (is_key || pattern_list_allows_column(options->include_columns, schema, table, column));
}

bool
options_select_origin(const Options *options, const char *origin)
{
	return selects(options->origins, options->exclude_origins, &origin, 1);
}

bool
options_select_prefix(const Options *options, const char *prefix)
{
	return pattern_list_matches(options->message_prefixes, &prefix, 1);
}

bool
options_select_channel(const Options *options, const char *channel)
{
	return pattern_list_matches(options->notify_channels, &channel, 1);
}

bool
options_want_notifications(const Options *options)
{
	return !pattern_list_is_empty(options->notify_channels);
}
