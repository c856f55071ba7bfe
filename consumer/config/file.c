/*
 * A line is empty, a comment, a [section] or a setting, which is `name = value` or `name: value`.
 * No line continues another.
 *
 * What quotes and comment signs mean in a value depends on the setting, since connection strings
 * and patterns have quotes of their own, and a secret may hold anything. Text that has two readings
 * is refused and not guessed at, and no message quotes a value that may be a secret.
 */
#include "config/file.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"
#include "config/assign.h"
#include "config/dsn.h"
#include "config/settings.h"
#include "config/small_file.h"

/* What quotes, # and ; can mean depends on the kind of value. */
typedef struct Syntax {
    bool dsn;     /* has single quotes and backslashes of its own */
    int parts;    /* not 0 for patterns, which have double quotes of their own */
    bool secret;  /* may hold anything */
    bool command; /* The shell has its own use for # and ; but none for typographic quotes. */
} Syntax;

static Syntax syntax_of(const char *section, const char *key)
{
    const Setting *setting = setting_find(section, key);
    const OpenSection *open = open_section_find(section);
    const char *suffix = strrchr(key, '_');

    if ((setting != NULL || (open != NULL && !open->keeps_case)) && suffix != NULL &&
        strcmp(suffix, "_command") == 0)
        return (Syntax){.command = true};
    if (setting != NULL)
        return (Syntax){.dsn = setting->type == SETTING_DSN,
                        .parts = setting->parts,
                        .secret = setting->is_secret};
    if (open == NULL)
        return (Syntax){0};
    return (Syntax){.parts = open->parts,
                    .secret = open->is_secret != NULL && open->is_secret(key)};
}

static bool starts_comment(char c)
{
    return c == '#' || c == ';';
}

static char *refuse(Error *error, const char *problem)
{
    error_set(error, ERROR_USAGE, "%s", problem);
    return NULL;
}

static char *unquote(const char *text, Error *error)
{
    const char *close = strchr(text + 1, *text);
    const char *rest;

    if (close == NULL)
        return refuse(error, "the opening quote is not closed; close it on the same line");
    rest = close + 1 + strspn(close + 1, " \t");
    if (*rest != '\0' && (!starts_comment(*rest) || (rest == close + 1 && strchr(rest, *text))))
        return refuse(error, "text follows the closing quote; put the whole value in a kind of "
                             "quote that it does not hold");
    return xmemdup(text + 1, (size_t)(close - text - 1));
}

/* Returns the start of the comment, or else the end of the text. */
static const char *find_comment(const char *text, Syntax syntax)
{
    bool keywords = syntax.dsn && !dsn_is_uri(text);
    bool quoted = false;
    bool after_space = true;
    char previous = '\0'; /* the last character that was no space */

    for (; *text != '\0' && (quoted || !after_space || !starts_comment(*text)); text++) {
        after_space = isblank((unsigned char)*text);
        if (keywords && *text == '\\' && text[1] != '\0')
            text++;
        else if (keywords && *text == '\'')
            /* For libpq, a quote opens a value only right after the equals sign. */
            quoted = !quoted && previous == '=';
        else if (syntax.parts > 0 && *text == '"')
            quoted = !quoted;
        if (!after_space)
            previous = *text;
    }
    return text;
}

/* Returns whether what looks like a comment could be the rest of a secret. */
static bool may_be_password(const char *text, const char *end, const char *comment, Syntax syntax)
{
    if (*comment == '\0' || !syntax.dsn)
        return *comment != '\0' && syntax.secret;
    if (dsn_is_uri(text))
        return memchr(text, '@', (size_t)(end - text)) == NULL && strchr(comment, '@') != NULL;
    return end > text && end[-1] == '=';
}

/* "public.a, public.b" is a well-formed pattern for one table, but hardly ever meant as that. */
static bool may_be_quoted_list(const char *text, const char *end, int parts)
{
    const char *special;

    if (parts == 0 || *text != '"' || strchr(text + 1, '"') != end - 1)
        return false;
    special = strpbrk(text, parts == 1 ? ",*" : ",*.");
    return special != NULL && special < end;
}

static char *without_comment(const char *text, Syntax syntax, Error *error)
{
    const char *comment = find_comment(text, syntax);
    const char *end = comment;

    while (end > text && isblank((unsigned char)end[-1]))
        end--;
    if (syntax.command && *comment != '\0' && end > text)
        return refuse(error, "a # or ; could start a comment or belong to the command; put the "
                             "value in quotes, or the comment on a line of its own");
    if (may_be_password(text, end, comment, syntax))
        return refuse(error, "a # or ; could start a comment or belong to the secret; put the "
                             "value in quotes");
    if (may_be_quoted_list(text, end, syntax.parts))
        return refuse(error, "double quotes make all of this one name; remove them, or if it is "
                             "one name, put single quotes around them");
    return xmemdup(text, (size_t)(end - text));
}

/*
 * Finds what a word processor or a legacy encoding leaves behind, which would otherwise pass as
 * part of a name. Returns NULL if there is nothing.
 */
static const char *encoding_problem(const char *value, Syntax syntax, bool quoted)
{
    static const char *const lookalikes[] = {"\u00a0", "\u200b", "\u2018", "\u2019",
                                             "\u201c", "\u201d", "\u202f", "\ufeff"};

    if (!utf8_is_valid(bytes_of(value)))
        return "the value is not UTF-8; save the file as UTF-8";
    for (size_t i = 0; !quoted && i < LENGTH_OF(lookalikes); i++) {
        const char *found = strstr(value, lookalikes[i]);

        /* Inside a secret or a quoted name, such a character may be meant. */
        if (found != NULL && (found == value || found[strlen(lookalikes[i])] == '\0' ||
                              syntax.command || !(syntax.secret || strchr(value, '"') != NULL)))
            return "the value holds a typographic quote or an invisible space; type a plain one, "
                   "or if it is meant, put the value in single quotes";
    }
    return NULL;
}

/*
 * Returns the value without its quotes and its comment, for the caller to free. `text` is all that
 * follows the equals sign, trimmed. Text that has two readings is an error, which never quotes it.
 */
static char *file_value(const char *section, const char *key, const char *text, Error *error)
{
    char *lower_key = name_in_lower_case(key);
    Syntax syntax = syntax_of(section, lower_key);
    char *value;
    const char *problem;
    bool quoted;

    free(lower_key);
    quoted = *text == '\'' || (*text == '"' && syntax.parts == 0);
    value = quoted ? unquote(text, error) : without_comment(text, syntax, error);
    if (value == NULL)
        return NULL;
    problem = encoding_problem(value, syntax, quoted);
    if (problem == NULL)
        return value;
    free(value);
    return refuse(error, problem);
}

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define BLANKS " \t"
#define WHITE_SPACE " \t\v\f"

/* Cuts these characters off both ends of the text, in place. */
static char *trim(char *text, const char *characters)
{
    char *end;

    text += strspn(text, characters);
    end = text + strlen(text);
    while (end > text && strchr(characters, end[-1]) != NULL)
        end--;
    *end = '\0';
    return text;
}

/* Reads one line. A header points `section` into the line, which must outlive the later calls. */
static bool read_line(Config *config, char *line, const char **section, Place place, Error *error)
{
    char *separator;
    const char *key;
    char *value;
    bool ok;

    line = trim(line, WHITE_SPACE);
    /* Byte order marks may begin any line, because files get concatenated. */
    while (starts_with(line, BYTE_ORDER_MARK))
        line = trim(line + strlen(BYTE_ORDER_MARK), WHITE_SPACE);
    if (*line == '\0' || starts_comment(*line))
        return true;

    if (*line == '[') {
        char *close = strchr(line, ']');

        /* Only a comment or the end of the line may follow, and strchr() finds that end too. */
        if (close == NULL || strchr("#;", close[1 + strspn(close + 1, BLANKS)]) == NULL)
            return fail(error, ERROR_USAGE,
                        "%s: malformed section header; write [name] on a line of its own",
                        place.text);
        *close = '\0';
        *section = trim(line + 1, BLANKS);
        return config_check_section(*section, place, error);
    }

    separator = strpbrk(line, "=:");
    if (separator == NULL)
        return fail(error, ERROR_USAGE,
                    "%s: not a setting, a [section] or a comment; write name = value, with "
                    "the whole value on one line",
                    place.text);
    *separator = '\0';
    key = trim(line, WHITE_SPACE);
    value = file_value(*section, key, trim(separator + 1, WHITE_SPACE), error);
    if (value == NULL)
        return config_blame(*section, key, place, error);
    ok = config_assign(config, *section, key, value, place, error);
    free(value);
    return ok;
}

/* Cuts the text into lines in place. A line ends with LF, CR or both, and `end` points to a NUL. */
static bool read_lines(Config *config, const char *path, char *text, const char *end, Error *error)
{
    const char *section = "";
    char where[PATH_MAX + 16];

    for (int number = 1; text < end; number++) {
        char *line = text;
        char *stop = line + strcspn(line, "\r\n");

        print_to(where, sizeof(where), "%s:%d", path, number);
        if (stop < end && *stop == '\0')
            return fail(
                error, ERROR_USAGE,
                "%s: a NUL byte, as in UTF-16 or a binary file; save the file as UTF-8 text",
                where);
        if (stop - line > CONFIG_MAX_LINE)
            return fail(error, ERROR_USAGE, "%s: the line is longer than %d kB; shorten it", where,
                        CONFIG_MAX_LINE / 1024);
        text = stop + (starts_with(stop, "\r\n") ? 2 : 1);
        *stop = '\0';
        if (!read_line(config, line, &section, (Place){LAYER_FILE, where}, error))
            return false;
    }
    return true;
}

bool config_read_file(Config *config, const char *path, Error *error)
{
    Buffer content = {0};
    bool ok = small_file_read(path, "the configuration file", CONFIG_MAX_FILE, &content, error);

    if (ok) {
        char *text = (char *)buffer_text(&content);

        ok = read_lines(config, path, text, text + content.size, error);
    }
    buffer_free(&content);
    return ok;
}
