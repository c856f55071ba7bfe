#include "format/debezium/literal.h"

#include <stdlib.h>

#include "event/text_scan.h"

/* The bits as a little-endian number, in as few bytes as that takes. */
bool debezium_add_bits(Emitter to, Bytes text)
{
    uint8_t *bytes = xcalloc(text.size / 8 + 1, 1);
    size_t used = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < text.size; i++) {
        uint8_t digit = text.data[text.size - 1 - i];

        ok = digit == '0' || digit == '1';
        if (digit == '1') {
            bytes[i / 8] |= (uint8_t)(1 << i % 8);
            used = i / 8 + 1;
        }
    }
    emit_bytes(to, (Bytes){bytes, used});
    free(bytes);
    return ok;
}

static bool read_point(Bytes text, double *x, double *y)
{
    char *copy = xmemdup(text.data, text.size);
    char *next = copy;
    bool ok = *next == '(';

    if (ok)
        *x = strtod(next + 1, &next);
    ok = ok && *next == ',';
    if (ok)
        *y = strtod(next + 1, &next);
    ok = ok && strcmp(next, ")") == 0;
    free(copy);
    return ok;
}

static uint8_t *put_little_endian(uint8_t *at, double number)
{
    uint64_t bits;

    memcpy(&bits, &number, sizeof(bits));
    for (size_t i = 0; i < sizeof(bits); i++, bits >>= 8)
        *at++ = (uint8_t)bits;
    return at;
}

bool debezium_add_point(Emitter to, Bytes text)
{
    enum { WKB_HEADER = 5 };
    uint8_t wkb[WKB_HEADER + 2 * sizeof(double)] = {1, 1}; /* little-endian; a point */
    double x = 0;
    double y = 0;

    if (text.size == 0 || !read_point(text, &x, &y))
        return false;
    put_little_endian(put_little_endian(wkb + WKB_HEADER, x), y);
    emit_json(to, "{\"x\":");
    emit_float(to, x, false);
    emit_json(to, ",\"y\":");
    emit_float(to, y, false);
    emit_json(to, ",\"wkb\":");
    emit_present(to);
    emit_bytes(to, (Bytes){wkb, sizeof(wkb)});
    emit_json(to, ",\"srid\":");
    emit_null(to);
    emit_json(to, "}");
    return true;
}

static bool copy_quoted(Scanner *scanner, Buffer *scratch, Buffer *out)
{
    return scan_quoted(scanner, scratch) && json_add_string(out, buffer_bytes(scratch));
}

static bool copy_pair(Scanner *scanner, Buffer *scratch, Buffer *out)
{
    if (!copy_quoted(scanner, scratch, out) || !scan_word(scanner, "=>"))
        return false;
    buffer_add_char(out, ':');
    if (!scan_word(scanner, "NULL"))
        return copy_quoted(scanner, scratch, out);
    buffer_add_text(out, "null");
    return true;
}

/* A string that holds a JSON object. */
bool debezium_add_hstore(Emitter to, Bytes text)
{
    Scanner scanner = scanner_of(text);
    Buffer scratch = {0};
    Buffer object = {0};
    bool ok = true;

    buffer_add_char(&object, '{');
    while (ok && scanner.next != scanner.end) {
        ok = copy_pair(&scanner, &scratch, &object);
        if (scan_word(&scanner, ", "))
            buffer_add_char(&object, ',');
    }
    buffer_add_char(&object, '}');
    ok = ok && emit_string(to, buffer_bytes(&object));
    buffer_free(&scratch);
    buffer_free(&object);
    return ok;
}
