/* Writes a table's .proto files, and reads their fields back. */
#include "format/typed/typed.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/json_tree.h"
#include "base/text.h"
#include "config/topics.h"
#include "event/message.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define WORD LETTERS DIGITS "_"
#define TIMESTAMP ".google.protobuf.Timestamp"

typedef struct FieldType {
    ValueKind kind;
    const char *name;
    const char *list;
} FieldType;

/* A registry refuses the removal of a message, so every schema has all of the lists. */
static const FieldType types[] = {{VALUE_BOOLEAN, "bool", "BoolList"},
                                  {VALUE_INTEGER, "sint64", "IntegerList"},
                                  {VALUE_FLOAT4, "float", "FloatList"},
                                  {VALUE_FLOAT8, "double", "DoubleList"},
                                  {VALUE_TEXT, "string", "StringList"},
                                  {VALUE_BYTEA, "bytes", "BytesList"},
                                  {VALUE_TIMESTAMPTZ, TIMESTAMP, "TimestampList"}};

static const char event_text[] =
    "import \"google/protobuf/timestamp.proto\";\n\n"
    "message Event {\n"
    "  Op op = 1;\n"
    "  // These two are set only in a topic that tables share.\n"
    "  string schema = 2;\n"
    "  string table = 3;\n"
    "  string leaf_schema = 4;\n"
    "  string leaf_table = 5;\n"
    "  // These four identify the event, and rise within a Kafka partition.\n"
    "  uint32 epoch = 6;\n"
    "  fixed64 commit_lsn = 7;\n"
    "  uint64 ordinal = 8;\n"
    "  uint32 part = 9;\n"
    "  uint64 xid = 10;\n"
    "  // Microseconds since 1970.\n"
    "  sfixed64 commit_time = 11;\n"
    "  string origin = 12;\n"
    "  // This rises when the table's fields change.\n"
    "  uint32 version = 13;\n"
    "  Row before = 14;\n"
    "  Row after = 15;\n"
    "  Row old_key = 16;\n"
    "  Row new_key = 17;\n"
    "  bool keyless = 18;\n"
    "  // Set if values were omitted so that the record fits its topic.\n"
    "  LargeRecord large = 23;\n"
    "  uint32 key_leaf = 25;\n"
    "  Marks before_marks = 26;\n"
    "  Marks after_marks = 27;\n"
    "  Marks old_key_marks = 28;\n"
    "  Marks new_key_marks = 29;\n"
    "}\n\n";

static const char common_text[] =
    "// Why fields of a Row are not set, by their numbers. One that is not listed is not known.\n"
    "message Marks {\n"
    "  repeated uint32 nulls = 1;\n"
    "  // Keep the value that you have.\n"
    "  repeated uint32 unchanged = 2;\n"
    "  repeated uint32 omitted = 3;\n"
    "  repeated Literal literals = 4;\n"
    "}\n\n"
    "// A value that its field cannot hold, as text that PostgreSQL casts back to it.\n"
    "message Literal {\n"
    "  uint32 field = 1;\n"
    "  string text = 2;\n"
    "  // In the place of text that has no UTF-8 form.\n"
    "  bytes raw_text = 3;\n"
    "}\n\n"
    "// Where the pieces of the whole record are.\n"
    "message LargeRecord {\n"
    "  string topic = 1;\n"
    "  int64 offset = 2;\n"
    "  uint32 pieces = 3;\n"
    "  uint64 size = 4;\n"
    "  fixed32 crc32 = 5;\n"
    "}\n\n"
    "enum Op {\n"
    "  OP_UNSPECIFIED = 0;\n"
    "  OP_INSERT = 1;\n"
    "  OP_UPDATE = 2;\n"
    "  OP_DELETE = 3;\n"
    "  OP_TRUNCATE = 4;\n"
    "  OP_TRUNCATE_PARTITION = 5;\n"
    "  OP_READ = 6;\n"
    "  OP_SNAPSHOT_START = 7;\n"
    "  OP_SNAPSHOT_END = 8;\n"
    "}\n\n";

/* The package has one part after ours, since "public" is a keyword in several languages. */
char *proto_package(const SinkConfig *config, const Table *table, TableTopic topic)
{
    Buffer name = {0};
    char *package;

    if (topic.is_shared)
        layout_add_table_name(&native_layout, DEFAULT_TOPIC_TEMPLATE, config->topic_prefix, table,
                              &name);
    else
        buffer_add_text(&name, topic.name);
    /* Such names could give two tables of the topic one package. */
    if (topic.is_shared && (table->schema[strspn(table->schema, LETTERS DIGITS)] != '\0' ||
                            table->name[strspn(table->name, WORD)] != '\0'))
        buffer_printf(&name, "_%08x", bytes_crc32(buffer_bytes(&name)));
    for (size_t i = 0; i < name.size; i++)
        name.data[i] = strchr(WORD, name.data[i]) != NULL ? name.data[i] : '_';
    package = xprintf("walferry.%s%s",
                      isalpha(name.data[0]) && memchr(name.data, '_', name.size) ? "" : "topic_",
                      buffer_text(&name));
    buffer_free(&name);
    return package;
}

char *proto_field_name(const char *column)
{
    Buffer name = {0};

    if (strspn(column, LETTERS) == 0)
        buffer_add_text(&name, *column == '_' ? "c" : "c_");
    else
        buffer_add_char(&name, *column++);
    for (; *column != '\0'; column++) {
        if (strchr(WORD, *column) != NULL)
            buffer_add_char(&name, *column);
        else if (name.data[name.size - 1] != '_')
            buffer_add_char(&name, '_');
    }
    return buffer_take_text(&name);
}

char *proto_numbered_name(const char *name, uint32_t number)
{
    return xprintf("%s%s%u", name, name[strlen(name) - 1] == '_' ? "" : "_", number);
}

/* protoc takes two names for the same if they differ only in case and underscores. */
static char *fold_name(const char *name, const char *suffix)
{
    Buffer folded = {0};

    for (; *name != '\0'; name++) {
        if (*name != '_')
            buffer_add_char(&folded, (char)tolower((unsigned char)*name));
    }
    buffer_add_text(&folded, suffix);
    return buffer_take_text(&folded);
}

/* Takes the name and those that Java's accessors add to it, unless one of them is taken. */
static bool claim_name(NameMap *taken, const char *name, const char *type)
{
    static const char *const of_string[] = {"", "bytes", NULL};
    static const char *const of_message[] = {"", "builder", "orbuilder", "fieldbuilder", NULL};
    static const char *const of_other[] = {"", NULL};
    const char *const *suffixes = strcmp(type, "string") == 0      ? of_string
                                  : !islower((unsigned char)*type) ? of_message
                                                                   : of_other;
    bool is_free = true;

    for (int pass = 0; is_free && pass < 2; pass++) {
        for (const char *const *suffix = suffixes; *suffix != NULL; suffix++) {
            char *folded = fold_name(name, *suffix);

            if (pass == 0)
                is_free &= name_map_find(taken, folded) == NULL;
            else
                (void)name_map_obtain(taken, folded, sizeof(char *));
            free(folded);
        }
    }
    return is_free;
}

/* One field of a message. */
typedef struct Line {
    const NumberedField *field;
    const char *type;
    const Column *column; /* NULL unless it is to be described in a comment */
    char *name;
} Line;

/* A retired field leaves its name to its successor, and "c_" is all that is left of some names. */
static bool needs_number(const NumberedField *field, const char *name)
{
    return (field->is_retired && !field->is_recovered) || strcmp(name, "c_") == 0;
}

/* Returns the column's own name for free(), or NULL if the field cannot have that. */
static char *claim_own_name(NameMap *taken, const Line *line)
{
    const char *column = field_column_name(line->field, UINT32_MAX);
    char *name = proto_field_name(column);

    if (!needs_number(line->field, name) && strcmp(name, column) == 0 &&
        claim_name(taken, name, line->type))
        return name;
    free(name);
    return NULL;
}

/* Returns a valid name for free(), with the field's number added as often as that takes. */
static char *claim_adjusted_name(NameMap *taken, const Line *line)
{
    char *name = proto_field_name(field_column_name(line->field, UINT32_MAX));
    bool is_claimed = !needs_number(line->field, name) && claim_name(taken, name, line->type);

    while (!is_claimed) {
        char *longer = proto_numbered_name(name, line->field->number);

        free(name);
        name = longer;
        is_claimed = claim_name(taken, name, line->type);
    }
    return name;
}

/* The columns whose own names are valid choose first. Any other that clashes gets its number. */
static void choose_names(Line *lines, size_t count)
{
    /* The code that protoc generates has methods with these names, and Key has the last field. */
    static const char *const kept[] = {
        "descriptor",      "descriptor_for_type", "default_instance", "default_instance_for_type",
        "parser_for_type", "all_fields",          "unknown_fields",   "initialization_error_string",
        "walferry_key"};
    NameMap taken = {0};

    for (size_t i = 0; i < LENGTH_OF(kept); i++)
        (void)claim_name(&taken, kept[i], "");
    for (Line *line = lines; line < lines + count; line++)
        line->name = claim_own_name(&taken, line);
    for (Line *line = lines; line < lines + count; line++) {
        if (line->name == NULL)
            line->name = claim_adjusted_name(&taken, line);
    }
    name_map_clear(&taken);
}

/* A name or a type can hold anything, so a comment has each escaped as in JSON. */
static void add_lines(Buffer *out, Line *lines, size_t count)
{
    choose_names(lines, count);
    for (Line *line = lines; line < lines + count; line++) {
        if (line->column != NULL) {
            buffer_add_text(out, "  // ");
            json_add_name(out, bytes_of(line->column->name));
            buffer_add_char(out, ' ');
            json_add_name(out, bytes_of(line->column->type));
            buffer_add_char(out, '\n');
        }
        buffer_printf(out, "  optional %s %s = %u%s;\n", line->type, line->name,
                      line->field->number, line->field->is_retired ? " [deprecated = true]" : "");
        free(line->name);
    }
    free(lines);
}

static void add_header(Buffer *out, const char *package, const char *outer_class)
{
    buffer_printf(out,
                  "syntax = \"proto3\";\n\npackage %s;\n\n"
                  "option go_package = \"walferry/%s\";\n"
                  "option java_multiple_files = true;\n"
                  "option java_outer_classname = \"%s\";\n\n",
                  package, strchr(package, '.') + 1, outer_class);
}

static const char *type_name(const NumberedField *field)
{
    ValueKind kind = field->kind == VALUE_TIMESTAMP ? VALUE_TIMESTAMPTZ : (ValueKind)field->kind;

    for (size_t i = 0; i < LENGTH_OF(types); i++) {
        if (types[i].kind == kind)
            return field->is_array ? types[i].list : types[i].name;
    }
    return "bytes";
}

/* A field that a change of type has retired stays while its column does, for the older records. */
static bool is_shown(const Numbering *numbering, const NumberedField *field)
{
    for (size_t i = 0; field->is_retired && field->successor != 0 && i < numbering->n_fields; i++) {
        if (numbering->fields[i]->number == field->successor)
            return !numbering->fields[i]->is_retired;
    }
    return !field->is_retired;
}

char *proto_of_event(const char *package, const Numbering *numbering, const Table *table,
                     const size_t *fields)
{
    Line *lines = xcalloc(numbering->n_fields, sizeof(Line));
    size_t count = 0;
    Buffer out = {0};

    add_header(&out, package, "EventProto");
    buffer_printf(&out, "%smessage Row {\n", event_text);
    for (size_t i = 0; i < table->column_count; i++)
        lines[fields[i]].column = &table->columns[i];
    for (size_t i = 0; i < numbering->n_fields; i++) {
        const NumberedField *field = numbering->fields[i];

        if (is_shown(numbering, field))
            lines[count++] = (Line){field, type_name(field), lines[i].column, NULL};
        else
            buffer_printf(&out, "  reserved %u;\n", field->number);
    }
    add_lines(&out, lines, count);
    buffer_printf(&out, "}\n\n%s", common_text);
    for (size_t i = 0; i < LENGTH_OF(types); i++)
        buffer_printf(&out, "message %s { repeated %s values = %d; }\n", types[i].list,
                      types[i].name, LIST_VALUES);
    return buffer_take_text(&out);
}

/* Every key holds this text's id, so the text has nothing that can change while the keys do not. */
char *proto_of_key(const char *package, const Numbering *numbering, const Table *table,
                   const size_t *fields)
{
    Line *lines = xcalloc(table->key_count, sizeof(Line));
    size_t count = 0;
    Buffer out = {0};

    add_header(&out, package, "KeyProto");
    buffer_add_text(&out, "message Key {\n");
    for (size_t i = 0; i < table->key_count; i++) {
        const NumberedField *field = numbering->fields[fields[table->key[i]]];
        bool is_integer = field->kind == VALUE_INTEGER && !field->is_array;

        if (!key_repeats_column(table->key, i))
            lines[count++] = (Line){.field = field, .type = is_integer ? "sint64" : "string"};
    }
    add_lines(&out, lines, count);
    buffer_printf(&out, "  optional string walferry_key = %d;\n}\n", KEY_JSON);
    return buffer_take_text(&out);
}

/* Returns the next word or sign, past white space and comments. It is empty at the end. */
static Bytes next_token(const char **rest)
{
    const char *start = *rest + strspn(*rest, " \t\r\n");
    size_t length;

    while (starts_with(start, "//")) {
        start += strcspn(start, "\n");
        start += strspn(start, " \t\r\n");
    }
    length = strspn(start, WORD ".");
    *rest = start + (length > 0 ? length : *start != '\0');
    return (Bytes){(const uint8_t *)start, (size_t)(*rest - start)};
}

static bool is_token(Bytes token, const char *word)
{
    return bytes_equal(token, bytes_of(word));
}

/* Returns what follows "message <name> {", or NULL. */
static const char *find_message(const char *text, const char *name)
{
    Bytes last[2] = {0};

    for (Bytes token; (token = next_token(&text)).size > 0; last[0] = last[1], last[1] = token) {
        if (is_token(last[0], "message") && is_token(last[1], name) && is_token(token, "{"))
            return text;
    }
    return NULL;
}

/* A registry may write a type's name in full. */
static bool names_type(Bytes token, const char *name)
{
    const char *dot = strrchr(name, '.');
    const uint8_t *own = token.size > 0 ? memrchr(token.data, '.', token.size) : NULL;

    if (own != NULL)
        token = (Bytes){own + 1, (size_t)(token.data + token.size - own - 1)};
    return is_token(token, dot != NULL ? dot + 1 : name);
}

/* The field is retired unless it is given a name and one of our types. */
static void recover_field(Numbering *numbering, bool *is_used, unsigned long number, Bytes type,
                          Bytes name)
{
    NumberedField field = WALFERRY__V1__NUMBERED_FIELD__INIT;
    FieldName first = WALFERRY__V1__FIELD_NAME__INIT;
    FieldName *names = &first;
    /* Any other token is a single byte, which may be a part of a character. */
    bool has_name = name.size > 0 && strchr(WORD, *name.data) != NULL;

    if (number == 0 || number > LAST_FIELD || is_used[number])
        return;
    is_used[number] = true;
    for (size_t i = 0; has_name && i < LENGTH_OF(types); i++) {
        if (names_type(type, types[i].name) || names_type(type, types[i].list)) {
            field.kind = types[i].kind;
            field.is_array = names_type(type, types[i].list);
        }
    }
    first.name = has_name ? xmemdup(name.data, name.size) : xstrdup("");
    field.number = (uint32_t)number;
    field.names = &names;
    field.n_names = field.kind != 0;
    field.is_retired = field.kind == 0;
    field.is_recovered = true;
    numbering->fields = xrealloc(numbering->fields, numbering->n_fields + 1, sizeof(void *));
    numbering->fields[numbering->n_fields++] = message_copy(&field.base);
    free(first.name);
}

Numbering *proto_read_fields(const char *text)
{
    const char *rest = find_message(text, "Row");
    Numbering empty = WALFERRY__V1__NUMBERING__INIT;
    Numbering *numbering;
    bool *is_used;
    Bytes last[3] = {0};

    rest = rest != NULL ? rest : find_message(text, "Key");
    if (rest == NULL)
        return NULL;
    numbering = message_copy(&empty.base);
    is_used = xcalloc(LAST_FIELD + 1, sizeof(bool));
    for (Bytes token; (token = next_token(&rest)).size > 0 && !is_token(token, "}");) {
        unsigned long number =
            isdigit(*token.data) ? strtoul((const char *)token.data, NULL, 10) : 0;

        if (is_token(last[2], "="))
            recover_field(numbering, is_used, number, last[0], last[1]);
        else
            recover_field(numbering, is_used, number, (Bytes){0}, (Bytes){0});
        if (is_token(token, "deprecated") && is_token(last[2], "[") && numbering->n_fields > 0)
            numbering->fields[numbering->n_fields - 1]->is_retired = true;
        memmove(last, last + 1, 2 * sizeof(Bytes));
        last[2] = token;
    }
    /* A deprecated field stands before the one that has replaced it. */
    for (size_t i = numbering->n_fields, successor = 0; i-- > 0;) {
        NumberedField *field = numbering->fields[i];

        if (!field->is_retired)
            successor = field->number;
        else if (field->kind != 0)
            field->successor = (uint32_t)successor;
    }
    free(is_used);
    return numbering;
}

json_t *proto_list_fields(const char *text)
{
    Numbering *numbering = proto_read_fields(text);
    json_t *fields = numbering != NULL ? allocated(json_object()) : NULL;

    for (size_t i = 0; numbering != NULL && i < numbering->n_fields; i++) {
        const NumberedField *field = numbering->fields[i];

        if (field->kind != 0)
            json_set_member(fields, field_column_name(field, 0),
                            json_sprintf("%s = %u", type_name(field), field->number));
    }
    message_free(numbering);
    return fields;
}
