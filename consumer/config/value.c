#include "config/value.h"

#include <stdlib.h>
#include <strings.h>

#include "config/checks.h"
#include "config/dsn.h"
#include "config/units.h"
#include "pattern.h"

static Measure measure_of(const Setting *setting)
{
    if (setting->type == SETTING_COUNT)
        return MEASURE_COUNT;
    return setting->type == SETTING_SIZE ? MEASURE_SIZE : MEASURE_DURATION;
}

/* -1 if it is none of them. */
static int find_choice(const char *const *choices, const char *text, size_t length)
{
    for (int i = 0; choices[i] != NULL; i++) {
        if (strlen(choices[i]) == length && strncasecmp(choices[i], text, length) == 0)
            return i;
    }
    return -1;
}

static bool fail_choice(const Setting *setting, const char *text, Error *error)
{
    Buffer accepted = {0};

    setting_describe(setting, &accepted);
    error_set(error, ERROR_USAGE, "\"%.80s\" is not accepted; give %s", text,
              buffer_text(&accepted));
    buffer_free(&accepted);
    return false;
}

static void store_text(char **member, const char *text)
{
    char *copy = xstrdup(text);

    free(*member);
    *member = copy;
}

static bool parse_text(const Setting *setting, const char *text, char **member, Error *error)
{
    if ((setting->type == SETTING_DSN && !dsn_check(text, error)) ||
        (setting->type == SETTING_PATTERNS && !check_patterns(text, setting->parts, error)) ||
        (setting->check != NULL && !setting->check(text, error)))
        return false;
    store_text(member, text);
    return true;
}

static bool parse_choices(const Setting *setting, const char *text, char **member, Error *error)
{
    Buffer list = {0};
    uint64_t chosen = 0;
    Pattern item;

    for (const char *rest = text; pattern_list_next(&rest, &item);) {
        int index = find_choice(setting->choices, item.text, item.length);

        if (index < 0)
            return fail_choice(setting, text, error);
        chosen |= UINT64_C(1) << index;
    }
    if (chosen == 0)
        return fail_choice(setting, text, error);
    for (int i = 0; setting->choices[i] != NULL; i++) {
        if (chosen & UINT64_C(1) << i)
            buffer_printf(&list, "%s%s", list.size > 0 ? "," : "", setting->choices[i]);
    }
    store_text(member, buffer_text(&list));
    buffer_free(&list);
    return true;
}

bool setting_parse(const Setting *setting, const char *text, Config *config, Error *error)
{
    static const char *const switches[] = {"off", "on", "false", "true", "no",
                                           "yes", "0",  "1",     NULL};
    void *member = (char *)config + setting->offset;
    int index;

    switch (setting->type) {
    case SETTING_TEXT:
    case SETTING_DSN:
    case SETTING_PATTERNS:
        return parse_text(setting, text, member, error);
    case SETTING_CHOICES:
        return parse_choices(setting, text, member, error);
    case SETTING_CHOICE:
        index = find_choice(setting->choices, text, strlen(text));
        if (index >= 0)
            *(int *)member = index;
        return index >= 0 || fail_choice(setting, text, error);
    case SETTING_SWITCH:
        index = find_choice(switches, text, strlen(text));
        if (index >= 0)
            *(bool *)member = index % 2 == 1;
        return index >= 0 || fail_choice(setting, text, error);
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        break;
    }
    return quantity_parse(measure_of(setting), text, setting->min, setting->max, member, error);
}

void setting_print(const Setting *setting, const Config *config, Buffer *out)
{
    const void *member = (const char *)config + setting->offset;

    switch (setting->type) {
    case SETTING_DSN:
        dsn_print_masked(*(char *const *)member, out);
        break;
    case SETTING_TEXT:
    case SETTING_PATTERNS:
    case SETTING_CHOICES:
        buffer_add_text(out, *(char *const *)member);
        break;
    case SETTING_CHOICE:
        buffer_add_text(out, setting->choices[*(const int *)member]);
        break;
    case SETTING_SWITCH:
        buffer_add_text(out, *(const bool *)member ? "on" : "off");
        break;
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        quantity_print(measure_of(setting), *(const int64_t *)member, out);
        break;
    }
}

static void list_choices(const char *const *choices, const char *last_separator, Buffer *out)
{
    for (size_t i = 0; choices[i] != NULL; i++) {
        if (i > 0)
            buffer_add_text(out, choices[i + 1] == NULL ? last_separator : ", ");
        buffer_add_text(out, choices[i]);
    }
}

void setting_describe(const Setting *setting, Buffer *out)
{
    static const char *const shapes[] = {"name", "schema.table", "schema.table.column"};

    switch (setting->type) {
    case SETTING_TEXT:
        buffer_add_text(out, "text");
        break;
    case SETTING_DSN:
        buffer_add_text(out, "connection string");
        break;
    case SETTING_PATTERNS:
        buffer_printf(out, "%s patterns", shapes[setting->parts - 1]);
        break;
    case SETTING_CHOICES:
        buffer_add_text(out, "one or more of ");
        list_choices(setting->choices, ", ", out);
        break;
    case SETTING_CHOICE:
        list_choices(setting->choices, " or ", out);
        break;
    case SETTING_SWITCH:
        buffer_add_text(out, "on or off");
        break;
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        quantity_print(measure_of(setting), setting->min, out);
        buffer_add_text(out, " to ");
        quantity_print(measure_of(setting), setting->max, out);
        break;
    }
}

static bool holds_text(const Setting *setting)
{
    return setting->type == SETTING_TEXT || setting->type == SETTING_DSN ||
           setting->type == SETTING_PATTERNS || setting->type == SETTING_CHOICES;
}

bool setting_is_same(const Setting *setting, const Config *a, const Config *b)
{
    const void *ours = (const char *)a + setting->offset;
    const void *theirs = (const char *)b + setting->offset;

    if (holds_text(setting))
        return strcmp(*(char *const *)ours, *(char *const *)theirs) == 0;
    if (setting->type == SETTING_CHOICE)
        return *(const int *)ours == *(const int *)theirs;
    if (setting->type == SETTING_SWITCH)
        return *(const bool *)ours == *(const bool *)theirs;
    return *(const int64_t *)ours == *(const int64_t *)theirs;
}

void setting_free(const Setting *setting, Config *config)
{
    if (holds_text(setting))
        free(*(char **)((char *)config + setting->offset));
}
