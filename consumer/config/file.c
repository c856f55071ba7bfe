#include "config/file.h"

#include <ctype.h>
#include <ini.h>
#include <limits.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/text.h"
#include "config/assign.h"
#include "config/file_value.h"
#include "config/small_file.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Reader {
    Config *config;
    const char *path;
    const char *next;
    const char *end; /* at a NUL */
    int line;
    char place[PATH_MAX + 16];
    Error *error;
    bool failed;
} Reader;

static Place place_of(const Reader *reader)
{
    return (Place){LAYER_FILE, reader->place};
}

static char *trimmed_copy(const char *text, size_t length)
{
    for (; length > 0 && isblank((unsigned char)*text); length--)
        text++;
    while (length > 0 && isblank((unsigned char)text[length - 1]))
        length--;
    return xmemdup(text, length);
}

/* inih drops what follows the bracket, and does not report a section that has no settings. */
static bool check_header(Reader *reader, const char *line)
{
    const char *close = strchr(line, ']');
    char *name;
    bool ok;

    if (close == NULL || strchr("#;", close[1 + strspn(close + 1, " \t")]) == NULL)
        return fail(reader->error, ERROR_USAGE,
                    "%s: malformed section header; write [name] on a line of its own",
                    reader->place);
    name = trimmed_copy(line + 1, (size_t)(close - line - 1));
    ok = config_check_section(name, place_of(reader), reader->error);
    free(name);
    return ok;
}

static bool take_line(Reader *reader, char *line, size_t room)
{
    const char *start = reader->next;
    const char *stop = start + strcspn(start, "\r\n");

    if (stop < reader->end && *stop == '\0')
        return fail(reader->error, ERROR_USAGE,
                    "%s: a NUL byte, as in UTF-16 or a binary file; save the file as UTF-8 text",
                    reader->place);
    if (stop - start > CONFIG_MAX_LINE || (size_t)(stop - start) >= room)
        return fail(reader->error, ERROR_USAGE, "%s: the line is longer than %d kB; shorten it",
                    reader->place, CONFIG_MAX_LINE / 1024);
    reader->next = stop + (stop[0] == '\r' && stop[1] == '\n' ? 2 : stop < reader->end);

    /* On any line, because files get concatenated. */
    if (starts_with(start, BYTE_ORDER_MARK))
        start += strlen(BYTE_ORDER_MARK);
    start += strspn(start, " \t\f");
    memcpy(line, start, (size_t)(stop - start));
    line[stop - start] = '\0';
    return *line != '[' || check_header(reader, line);
}

/* inih gets whole lines without their indentation, so it never splits or joins any. */
static char *read_line(char *line, int room, void *context)
{
    Reader *reader = context;

    if (reader->failed || reader->next == reader->end)
        return NULL;
    print_to(reader->place, sizeof(reader->place), "%s:%d", reader->path, ++reader->line);
    reader->failed = !take_line(reader, line, (size_t)room);
    return reader->failed ? NULL : line;
}

static int take_setting(void *context, const char *header, const char *key, const char *text)
{
    Reader *reader = context;
    char *section = trimmed_copy(header, strlen(header));
    char *value = file_value(section, key, text, reader->error);
    Place place = place_of(reader);

    if (value == NULL)
        config_blame(section, key, place, reader->error);
    reader->failed =
        value == NULL || !config_assign(reader->config, section, key, value, place, reader->error);
    free(value);
    free(section);
    /* Success even so: the line that inih then returns is always one that it could not parse. */
    return 1;
}

static bool parse(Reader *reader)
{
    int bad_line;

    /* Debian's inih takes at run time the options that are otherwise compiled in. */
    ini_use_stack = false;
    ini_max_line = CONFIG_MAX_LINE + 3;
    ini_initial_alloc = ini_max_line;
    ini_allow_inline_comments = false; /* it would cut a password at " ;" */
    ini_stop_on_first_error = true;

    bad_line = ini_parse_stream(read_line, reader, take_setting, reader);
    if (bad_line < 0)
        return fail(reader->error, ERROR_FAILED, "out of memory while reading %s", reader->path);
    if (bad_line > 0)
        return fail(reader->error, ERROR_USAGE,
                    "%s:%d: not a setting, a [section] or a comment; write name = value, with "
                    "the whole value on one line",
                    reader->path, bad_line);
    return !reader->failed;
}

bool config_read_file(Config *config, const char *path, Error *error)
{
    Reader reader = {.config = config, .path = path, .error = error};
    Buffer content = {0};
    bool ok = small_file_read(path, "the configuration file", CONFIG_MAX_FILE, &content, error);

    if (ok) {
        reader.next = buffer_text(&content);
        reader.end = reader.next + content.size;
        ok = parse(&reader);
    }
    buffer_free(&content);
    return ok;
}
