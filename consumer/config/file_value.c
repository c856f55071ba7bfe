#include "config/file_value.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "config/dsn.h"
#include "config/settings.h"

/* What quotes, # and ; can mean depends on the kind of value. */
typedef struct Syntax {
    bool dsn;    /* has single quotes and backslashes of its own */
    int parts;   /* not 0 for patterns, which have double quotes of their own */
    bool secret; /* may hold anything */
} Syntax;

static Syntax syntax_of(const char *section, const char *key)
{
    const Setting *setting = setting_find(section, key);
    const OpenSection *open = open_section_find(section);

    if (setting != NULL)
        return (Syntax){.dsn = setting->type == SETTING_DSN, .parts = setting->parts};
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

/* The start of the comment, or the end of the text. */
static const char *find_comment(const char *text, Syntax syntax)
{
    bool keywords = syntax.dsn && !dsn_is_uri(text);
    bool quoted = false;
    bool after_space = true;
    char previous = '\0'; /* spaces aside */

    for (; *text != '\0' && (quoted || !after_space || !starts_comment(*text)); text++) {
        after_space = isblank((unsigned char)*text);
        if (keywords && *text == '\\' && text[1] != '\0')
            text++;
        else if (keywords && *text == '\'')
            quoted = !quoted && previous == '='; /* elsewhere libpq takes it as it is */
        else if (syntax.parts > 0 && *text == '"')
            quoted = !quoted;
        if (!after_space)
            previous = *text;
    }
    return text;
}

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
    if (may_be_password(text, end, comment, syntax))
        return refuse(error, "a # or ; could start a comment or belong to the secret; put the "
                             "value in quotes");
    if (may_be_quoted_list(text, end, syntax.parts))
        return refuse(error, "double quotes make all of this one name; remove them, or if it is "
                             "one name, put single quotes around them");
    return xmemdup(text, (size_t)(end - text));
}

/* What a word processor or a legacy encoding leaves behind would pass as part of a name. */
static const char *encoding_problem(const char *value, Syntax syntax, bool quoted)
{
    static const char *const lookalikes[] = {"\u00a0", "\u200b", "\u2018", "\u2019",
                                             "\u201c", "\u201d", "\u202f", "\ufeff"};
    json_t *valid = json_string(value); /* NULL unless it is UTF-8 */

    if (valid == NULL)
        return "the value is not UTF-8; save the file as UTF-8";
    json_decref(valid);
    for (size_t i = 0; !quoted && i < LENGTH_OF(lookalikes); i++) {
        const char *found = strstr(value, lookalikes[i]);

        /* Inside a secret or a quoted name, it may be meant. */
        if (found != NULL && (found == value || found[strlen(lookalikes[i])] == '\0' ||
                              !(syntax.secret || strchr(value, '"') != NULL)))
            return "the value holds a typographic quote or an invisible space; type a plain one, "
                   "or if it is meant, put the value in single quotes";
    }
    return NULL;
}

char *file_value(const char *section, const char *key, const char *text, Error *error)
{
    char *lower_key = xstrdup(key);
    Syntax syntax;
    char *value;
    const char *problem;
    bool quoted;

    for (char *c = lower_key; *c != '\0'; c++)
        *c = (char)tolower((unsigned char)*c);
    syntax = syntax_of(section, lower_key);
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
