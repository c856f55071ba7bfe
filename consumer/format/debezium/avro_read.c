#include "format/debezium/avro.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/json_tree.h"
#include "format/debezium/emit.h"
#include "format/schemas.h"

/* A schema can name itself and a type can take no bytes, so depth and output are bounded. */
enum { MAX_DEPTH = 32, LEAST_ROOM = 1024 * 1024, ROOM_PER_BYTE = 512, MAX_SCHEMAS = 10000 };

#define KEY_EXTRAS ",\"__walferry_"

typedef struct ReadSchema {
    uint32_t id;   /* first, for IdMap */
    json_t *root;  /* NULL if the text is no JSON */
    json_t *named; /* the types that have names, by their full names */
} ReadSchema;

typedef struct Decoding {
    const ReadSchema *schema;
    WireReader input;
    Emitter to;
    size_t room;
    int depth;
} Decoding;

static void free_schema(void *pointer)
{
    ReadSchema *schema = pointer;

    json_decref(schema->root);
    json_decref(schema->named);
    free(schema);
}

void avro_reader_free(AvroReader *reader)
{
    id_map_clear(&reader->schemas, free_schema);
    buffer_free(&reader->key);
    buffer_free(&reader->value);
}

static json_t *qualify(const char *name, const char *space)
{
    return allocated(strchr(name, '.') != NULL || *space == '\0'
                         ? json_string(name)
                         : json_sprintf("%s.%s", space, name));
}

/* Lists the named types, and gives each reference to one its full name. */
static void index_names(json_t *named, json_t *type, const char *space)
{
    const char *name = json_string_value(json_object_get(type, "name"));
    const char *own_space = json_string_value(json_object_get(type, "namespace"));
    json_t *fields = json_object_get(type, "fields");
    json_t *full = NULL;
    char *inner;

    if (json_is_string(type)) {
        full = qualify(json_string_value(type), space);
        if (json_object_get(named, json_string_value(full)) != NULL &&
            json_string_set(type, json_string_value(full)) != 0)
            (void)allocated(NULL);
    }
    for (size_t i = 0; i < json_array_size(type); i++)
        index_names(named, json_array_get(type, i), space);
    if (name != NULL) {
        full = qualify(name, own_space != NULL ? own_space : space);
        json_set_member(named, json_string_value(full), json_incref(type));
        name = json_string_value(full);
    }
    inner = name != NULL && strrchr(name, '.') != NULL
                ? xmemdup(name, (size_t)(strrchr(name, '.') - name))
                : xstrdup(name != NULL ? "" : space);
    for (size_t i = 0; i < json_array_size(fields); i++)
        index_names(named, json_object_get(json_array_get(fields, i), "type"), inner);
    if (json_is_object(type)) {
        index_names(named, json_object_get(type, "items"), inner);
        index_names(named, json_object_get(type, "values"), inner);
    }
    json_decref(full);
    free(inner);
}

static const ReadSchema *obtain_schema(AvroReader *reader, Registry *registry, uint32_t id,
                                       Error *error)
{
    ReadSchema *schema = id_map_find(&reader->schemas, id);
    char *text = schema == NULL ? registry_read(registry, id, error) : NULL;

    if (text == NULL)
        return schema;
    if (reader->schemas.count >= MAX_SCHEMAS)
        id_map_clear(&reader->schemas, free_schema);
    schema = xcalloc(1, sizeof(*schema));
    *schema = (ReadSchema){id, json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL),
                           allocated(json_object())};
    index_names(schema->named, schema->root, "");
    id_map_add(&reader->schemas, schema);
    free(text);
    return schema;
}

static bool read_long(Decoding *decoding, int64_t *number)
{
    uint64_t zigzag;
    bool ok = wire_get_raw_varint(&decoding->input, &zigzag);

    *number = wire_unzigzag(zigzag);
    return ok;
}

static bool take_bytes(Decoding *decoding, int64_t size, Bytes *bytes)
{
    if (size < 0 || size > decoding->input.end - decoding->input.next)
        return false;
    *bytes = (Bytes){decoding->input.next, (size_t)size};
    decoding->input.next += size;
    return true;
}

static bool copy_bytes(Decoding *decoding, bool is_string)
{
    int64_t size;
    Bytes bytes;

    if (!read_long(decoding, &size) || !take_bytes(decoding, size, &bytes))
        return false;
    if (is_string)
        return emit_string(decoding->to, bytes);
    emit_bytes(decoding->to, bytes);
    return true;
}

static bool copy_float(Decoding *decoding, bool single)
{
    uint64_t bits;
    uint32_t low_bits;
    double wide;
    float narrow;

    if (!wire_get_raw_fixed(&decoding->input, single ? sizeof(narrow) : sizeof(wide), &bits))
        return false;
    low_bits = (uint32_t)bits;
    memcpy(&narrow, &low_bits, sizeof(narrow));
    memcpy(&wide, &bits, sizeof(wide));
    emit_float(decoding->to, single ? narrow : wide, single);
    return true;
}

static bool copy_datum(Decoding *decoding, const json_t *type);

static bool copy_record(Decoding *decoding, const json_t *fields)
{
    emit_json(decoding->to, "{");
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        const char *name = json_string_value(json_object_get(field, "name"));

        emit_json(decoding->to, i > 0 ? "," : "");
        emit_name(decoding->to, bytes_of(name != NULL ? name : ""));
        emit_json(decoding->to, ":");
        if (!copy_datum(decoding, json_object_get(field, "type")))
            return false;
    }
    emit_json(decoding->to, "}");
    return true;
}

/* A block whose count is negative has its size in bytes next. */
static bool copy_blocks(Decoding *decoding, const json_t *items, bool is_map)
{
    const char *separator = "";
    int64_t count;
    int64_t size;

    emit_json(decoding->to, is_map ? "{" : "[");
    for (;;) {
        if (!read_long(decoding, &count) || (count < 0 && !read_long(decoding, &size)))
            return false;
        if (count == 0)
            break;
        for (; count != 0; count += count < 0 ? 1 : -1, separator = ",") {
            emit_json(decoding->to, separator);
            if (is_map && !copy_bytes(decoding, true))
                return false;
            emit_json(decoding->to, is_map ? ":" : "");
            if (!copy_datum(decoding, items))
                return false;
        }
    }
    emit_json(decoding->to, is_map ? "}" : "]");
    return true;
}

/* `type` is the schema that has this name as its own "type", or as all that it is. */
static bool copy_by_name(Decoding *decoding, const char *name, const json_t *type)
{
    int64_t number = 0;
    Bytes bytes;

    if (strcmp(name, "string") == 0 || strcmp(name, "bytes") == 0)
        return copy_bytes(decoding, *name == 's');
    if (strcmp(name, "float") == 0 || strcmp(name, "double") == 0)
        return copy_float(decoding, *name == 'f');
    if (strcmp(name, "record") == 0)
        return copy_record(decoding, json_object_get(type, "fields"));
    if (strcmp(name, "array") == 0 || strcmp(name, "map") == 0)
        return copy_blocks(decoding, json_object_get(type, *name == 'm' ? "values" : "items"),
                           *name == 'm');
    if (strcmp(name, "null") == 0) {
        emit_null(decoding->to);
    } else if ((strcmp(name, "long") == 0 || strcmp(name, "int") == 0) &&
               read_long(decoding, &number)) {
        emit_integer(decoding->to, number);
    } else if (strcmp(name, "boolean") == 0 && take_bytes(decoding, 1, &bytes)) {
        emit_boolean(decoding->to, *bytes.data != 0);
    } else if (strcmp(name, "fixed") == 0 &&
               take_bytes(decoding, json_integer_value(json_object_get(type, "size")), &bytes)) {
        emit_bytes(decoding->to, bytes);
    } else if (strcmp(name, "enum") == 0 && read_long(decoding, &number)) {
        name = json_string_value(json_array_get(json_object_get(type, "symbols"), (size_t)number));
        return name != NULL && emit_string(decoding->to, bytes_of(name));
    } else {
        return copy_datum(decoding, json_object_get(decoding->schema->named, name));
    }
    return true;
}

static bool copy_datum(Decoding *decoding, const json_t *type)
{
    const char *name =
        json_string_value(json_is_object(type) ? json_object_get(type, "type") : type);
    int64_t branch;
    bool ok;

    if (decoding->depth == MAX_DEPTH || decoding->to.out->size > decoding->room)
        return false;
    decoding->depth++;
    if (json_is_array(type))
        ok = read_long(decoding, &branch) &&
             copy_datum(decoding, json_array_get(type, (size_t)branch));
    else
        ok = name != NULL && copy_by_name(decoding, name, type);
    decoding->depth--;
    return ok;
}

/* A key can have further members after its datum; see debezium_add_key(). */
static bool copy_rest(Decoding *decoding)
{
    Buffer *out = decoding->to.out;
    size_t size = (size_t)(decoding->input.end - decoding->input.next);

    if (size == 0)
        return true;
    if (size < strlen(KEY_EXTRAS) || out->data[out->size - 1] != '}' ||
        memcmp(decoding->input.next, KEY_EXTRAS, strlen(KEY_EXTRAS)) != 0)
        return false;
    out->size--;
    buffer_add(out, decoding->input.next, size);
    buffer_add_char(out, '}');
    return true;
}

static bool translate_part(AvroReader *reader, Registry *registry, Bytes *part, Buffer *out,
                           Error *error)
{
    Bytes datum = *part;
    Decoding decoding = {.to = {out, false}, .room = LEAST_ROOM + ROOM_PER_BYTE * part->size};
    uint32_t id;

    if (!schema_take_frame(&datum, &id))
        return true;
    decoding.schema = obtain_schema(reader, registry, id, error);
    if (decoding.schema == NULL)
        return false;
    decoding.input = wire_reader(datum.data, datum.size);
    buffer_reset(out);
    if (copy_datum(&decoding, decoding.schema->root) && copy_rest(&decoding))
        *part = buffer_bytes(out);
    return true;
}

bool avro_translate(AvroReader *reader, Registry *registry, Bytes *key, Bytes *value, Error *error)
{
    return translate_part(reader, registry, key, &reader->key, error) &&
           translate_part(reader, registry, value, &reader->value, error);
}
