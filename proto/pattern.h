/*
 * Lists of name patterns, as plugin options and the daemon's settings spell them:
 *
 *     public.orders, audit.*, "Odd, name"."with ""quotes"""
 *
 * Names follow SQL: lower case unless double-quoted. Outside quotes, * matches any run of
 * characters. Leading parts may be left out, so "orders" is "*.orders".
 *
 * The plugin and the daemon share this file so that they cannot disagree about what is selected.
 * Nothing here allocates.
 */
#ifndef WALFERRY_PATTERN_H
#define WALFERRY_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

#define PATTERN_MAX_PARTS 3

/* One pattern inside its list. */
typedef struct Pattern {
    const char *text;
    size_t length;
} Pattern;

/*
 * NULL if every pattern is well formed and has at most `parts` parts, else what is wrong. With one
 * part, a dot is an ordinary character. The other functions expect a list that has passed.
 */
extern const char *pattern_list_check(const char *list, int parts);

/* Steps through a list, moving `*rest` past the pattern that it returns. */
extern bool pattern_list_next(const char **rest, Pattern *pattern);

/* In these four, a name that is NULL matches any part. The last two ignore ASCII letter case. */
extern bool pattern_matches(Pattern pattern, const char *const *names, int parts);
extern bool pattern_list_matches(const char *list, const char *const *names, int parts);
extern bool pattern_matches_any_case(Pattern pattern, const char *const *names, int parts);
extern bool pattern_list_matches_any_case(const char *list, const char *const *names, int parts);

/* Whether an allow-list names either this column, or no column of its table. Case is ignored. */
extern bool pattern_list_allows_column(const char *list, const char *schema, const char *table,
                                       const char *column);

extern bool pattern_list_is_empty(const char *list);

/* The one name that the pattern's last part matches. False if it has a star, or does not fit. */
extern bool pattern_last_name(Pattern pattern, int parts, char *name, size_t size);

#endif
