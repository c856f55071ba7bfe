#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/text.h"

enum { NAMED_SUBJECTS = 5 };

static const char *const severity_names[] = {
    [SEVERITY_ERROR] = "error", [SEVERITY_WARNING] = "warning"};

static const char *const step_names[] = {[STEP_SQL] = "sql",
                                         [STEP_PRIMARY_SQL] = "primary-sql",
                                         [STEP_REPLICATION] = "replication",
                                         [STEP_PARAMETER] = "parameter",
                                         [STEP_RESTART] = "restart",
                                         [STEP_SETTING] = "setting",
                                         [STEP_SHELL] = "shell"};

Finding *findings_add(Findings *findings, const char *id, Severity severity, const char *fix,
                      const char *problem, ...)
{
    Finding *finding = xcalloc(1, sizeof(*finding));
    va_list arguments;

    *finding = (Finding){.id = id, .severity = severity, .fix = xstrdup(fix)};
    va_start(arguments, problem);
    finding->problem = xvprintf(problem, arguments);
    va_end(arguments);
    findings->items = xrealloc(findings->items, findings->count + 1, sizeof(Finding *));
    findings->items[findings->count++] = finding;
    return finding;
}

Finding *findings_add_error(Findings *findings, const char *id, Severity severity,
                            const Error *error)
{
    const char *message = error->message;
    const char *last = NULL;

    for (const char *at = strstr(message, "; "); at != NULL; at = strstr(at + 1, "; "))
        last = at;
    if (last == NULL)
        return findings_add(findings, id, severity, "mend that, and try again", "%s", message);
    return findings_add(findings, id, severity, last + 2, "%.*s", (int)(last - message), message);
}

Finding *findings_add_once(Findings *findings, const char *id, Severity severity, const char *fix,
                           const char *problem, const char *subject)
{
    Finding *finding = findings_find(findings, id);

    if (finding == NULL) {
        finding = findings_add(findings, id, severity, fix, "%s %s", problem, subject);
    } else if (finding->subject_count <= NAMED_SUBJECTS) {
        char *shorter = finding->problem;

        finding->problem = xprintf("%s, %s", shorter,
                                   finding->subject_count < NAMED_SUBJECTS ? subject : "and more");
        free(shorter);
    }
    finding->subject_count++;
    return finding;
}

Finding *findings_find(const Findings *findings, const char *id)
{
    for (size_t i = 0; i < findings->count; i++) {
        if (strcmp(findings->items[i]->id, id) == 0)
            return findings->items[i];
    }
    return NULL;
}

void finding_add_step(Finding *finding, StepKind kind, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    text = xvprintf(format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < finding->step_count; i++) {
        if (strcmp(finding->steps[i].text, text) == 0) {
            free(text);
            return;
        }
    }
    finding->steps = xrealloc(finding->steps, finding->step_count + 1, sizeof(Step));
    finding->steps[finding->step_count++] = (Step){kind, text};
}

size_t findings_count(const Findings *findings, Severity severity)
{
    size_t count = 0;

    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i]->severity == severity;
    return count;
}

static void print_paragraph(const Finding *finding, Buffer *out)
{
    buffer_printf(out, "%s %s: ", severity_names[finding->severity], finding->id);
    add_printable(out, finding->problem);
    buffer_add_text(out, "\n  fix: ");
    add_printable(out, finding->fix);
    for (size_t i = 0; i < finding->step_count; i++) {
        buffer_printf(out, "\n    %s: ", step_names[finding->steps[i].kind]);
        add_printable(out, finding->steps[i].text);
    }
    buffer_add_text(out, "\n\n");
}

void findings_print_text(const Findings *findings, Buffer *out)
{
    size_t errors = findings_count(findings, SEVERITY_ERROR);
    size_t warnings = findings_count(findings, SEVERITY_WARNING);

    for (size_t i = 0; i < findings->count; i++)
        print_paragraph(findings->items[i], out);
    buffer_printf(out, "%zu error%s, %zu warning%s%s\n", errors, errors == 1 ? "" : "s", warnings,
                  warnings == 1 ? "" : "s", errors == 0 ? ": nothing found blocks a start" : "");
}

static void print_object(const Finding *finding, Buffer *out)
{
    buffer_printf(out, "{\"id\":\"%s\",\"severity\":\"%s\",\"problem\":", finding->id,
                  severity_names[finding->severity]);
    json_add_name(out, bytes_of(finding->problem));
    buffer_add_text(out, ",\"fix\":");
    json_add_name(out, bytes_of(finding->fix));
    buffer_add_text(out, ",\"steps\":[");
    for (size_t i = 0; i < finding->step_count; i++) {
        buffer_printf(out, "%s{\"kind\":\"%s\",\"text\":", i > 0 ? "," : "",
                      step_names[finding->steps[i].kind]);
        json_add_name(out, bytes_of(finding->steps[i].text));
        buffer_add_char(out, '}');
    }
    buffer_add_text(out, "]}");
}

void findings_print_json(const Findings *findings, Buffer *out)
{
    buffer_add_text(out, "{\"ok\":");
    json_add_boolean(out, findings_count(findings, SEVERITY_ERROR) == 0);
    buffer_add_text(out, ",\"findings\":[");
    for (size_t i = 0; i < findings->count; i++) {
        if (i > 0)
            buffer_add_char(out, ',');
        print_object(findings->items[i], out);
    }
    buffer_add_text(out, "]}\n");
}

void findings_free(Findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        Finding *finding = findings->items[i];

        for (size_t step = 0; step < finding->step_count; step++)
            free(finding->steps[step].text);
        free(finding->steps);
        free(finding->problem);
        free(finding->fix);
        free(finding);
    }
    free(findings->items);
    *findings = (Findings){0};
}
