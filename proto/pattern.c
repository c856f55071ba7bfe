#include "pattern.h"

/* What next_symbol() returns besides a byte. */
enum { SYMBOL_END = -1, SYMBOL_STAR = -2 };

typedef struct Cursor {
    const char *next;
    const char *end;
    bool quoted;
} Cursor;

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* The first `wanted` outside quotes, or `end`. A doubled quote toggles twice, which is right. */
static const char *find_unquoted(const char *text, const char *end, char wanted)
{
    bool quoted = false;

    for (; text < end && (quoted || *text != wanted); text++) {
        if (*text == '"')
            quoted = !quoted;
    }
    return text;
}

/* Returns the number of parts, which may be more than were stored. */
static int split_parts(Pattern pattern, int parts, Cursor *cursors)
{
    const char *end = pattern.text + pattern.length;
    const char *start = pattern.text;
    int count = 0;

    for (;;) {
        const char *stop = parts == 1 ? end : find_unquoted(start, end, '.');

        if (count < PATTERN_MAX_PARTS)
            cursors[count] = (Cursor){start, stop, false};
        count++;
        if (stop == end)
            return count;
        start = stop + 1;
    }
}

static int fold(int symbol)
{
    return symbol >= 'A' && symbol <= 'Z' ? symbol - 'A' + 'a' : symbol;
}

static int next_symbol(Cursor *cursor)
{
    while (cursor->next < cursor->end) {
        unsigned char c = (unsigned char)*cursor->next++;

        if (c != '"') {
            if (cursor->quoted)
                return c;
            if (c == '*')
                return SYMBOL_STAR;
            return fold(c);
        }
        if (cursor->quoted && cursor->next < cursor->end && *cursor->next == '"') {
            cursor->next++;
            return '"';
        }
        cursor->quoted = !cursor->quoted;
    }
    return SYMBOL_END;
}

/* Backtracks only to the latest star, so the time is at most the product of the two lengths. */
static bool part_matches(Cursor cursor, const char *name, bool any_case)
{
    Cursor after_star = cursor;
    const char *star_took = NULL;

    for (;;) {
        int symbol = next_symbol(&cursor);

        if (symbol == SYMBOL_STAR) {
            after_star = cursor;
            star_took = name;
        } else if (symbol == SYMBOL_END && *name == '\0') {
            return true;
        } else if (*name != '\0' && (symbol == (unsigned char)*name ||
                                     (any_case && fold(symbol) == fold((unsigned char)*name)))) {
            name++;
        } else if (star_took != NULL && *star_took != '\0') {
            cursor = after_star;
            name = ++star_took;
        } else {
            return false;
        }
    }
}

static const char *check_part(Cursor cursor)
{
    int symbols = 0;

    for (int symbol; (symbol = next_symbol(&cursor)) != SYMBOL_END; symbols++) {
        if (!cursor.quoted && symbol >= 0 && is_space((char)symbol))
            return "a name holds a space: separate patterns with commas, or double-quote the name";
    }
    if (cursor.quoted)
        return "a double quote is not closed";
    return symbols == 0 ? "a name is empty" : NULL;
}

const char *pattern_list_check(const char *list, int parts)
{
    Pattern pattern;

    while (pattern_list_next(&list, &pattern)) {
        Cursor cursors[PATTERN_MAX_PARTS];
        int count = split_parts(pattern, parts, cursors);

        if (count > parts || count > PATTERN_MAX_PARTS)
            return "a pattern has too many dots: double-quote a name that holds one";
        for (int i = 0; i < count; i++) {
            const char *problem = check_part(cursors[i]);

            if (problem != NULL)
                return problem;
        }
    }
    return NULL;
}

bool pattern_list_next(const char **rest, Pattern *pattern)
{
    const char *start = *rest;
    const char *end;
    bool quoted = false;

    while (is_space(*start) || *start == ',')
        start++;
    for (end = start; *end != '\0' && (quoted || *end != ','); end++) {
        if (*end == '"')
            quoted = !quoted;
    }
    *rest = end;
    while (end > start && is_space(end[-1]))
        end--;
    pattern->text = start;
    pattern->length = (size_t)(end - start);
    return end > start;
}

/* A name that is NULL stands for any. */
static bool matches(Pattern pattern, const char *const *names, int parts, bool any_case)
{
    Cursor cursors[PATTERN_MAX_PARTS];
    int count = split_parts(pattern, parts, cursors);

    if (count > parts || count > PATTERN_MAX_PARTS)
        return false;
    for (int i = 0; i < count; i++) {
        const char *name = names[parts - count + i];

        if (name != NULL && !part_matches(cursors[i], name, any_case))
            return false;
    }
    return true;
}

static bool list_matches(const char *list, const char *const *names, int parts, bool any_case)
{
    Pattern pattern;

    while (pattern_list_next(&list, &pattern)) {
        if (matches(pattern, names, parts, any_case))
            return true;
    }
    return false;
}

bool pattern_matches(Pattern pattern, const char *const *names, int parts)
{
    return matches(pattern, names, parts, false);
}

bool pattern_list_matches(const char *list, const char *const *names, int parts)
{
    return list_matches(list, names, parts, false);
}

bool pattern_matches_any_case(Pattern pattern, const char *const *names, int parts)
{
    return matches(pattern, names, parts, true);
}

bool pattern_list_matches_any_case(const char *list, const char *const *names, int parts)
{
    return list_matches(list, names, parts, true);
}

bool pattern_list_allows_column(const char *list, const char *schema, const char *table,
                                const char *column)
{
    const char *const any_column[] = {schema, table, NULL};
    const char *const names[] = {schema, table, column};

    return !list_matches(list, any_column, 3, true) || list_matches(list, names, 3, true);
}

bool pattern_list_is_empty(const char *list)
{
    Pattern pattern;

    return !pattern_list_next(&list, &pattern);
}

bool pattern_last_name(Pattern pattern, int parts, char *name, size_t size)
{
    Cursor cursors[PATTERN_MAX_PARTS];
    int count = split_parts(pattern, parts, cursors);

    if (count > parts || count > PATTERN_MAX_PARTS)
        return false;
    for (size_t length = 0; length < size; length++) {
        int symbol = next_symbol(&cursors[count - 1]);

        if (symbol == SYMBOL_STAR)
            return false;
        name[length] = (char)(symbol == SYMBOL_END ? '\0' : symbol);
        if (symbol == SYMBOL_END)
            return true;
    }
    return false;
}
