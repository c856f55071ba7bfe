/* `walferry doctor`: what stands in the way of a start, with the fixes. */
#include "cli/commands.h"

#include "cli/usage.h"
#include "doctor/doctor.h"

bool command_doctor(const Config *config, const Options *options, Error *error)
{
    Findings findings = {0};
    Buffer text = {0};
    bool ok = doctor_examine(config, &findings, error);
    size_t errors = findings_count(&findings, SEVERITY_ERROR);

    if (ok) {
        (options->json ? findings_print_json : findings_print_text)(&findings, &text);
        ok = usage_show(&text, error);
    }
    findings_free(&findings);
    return ok && (errors == 0 || fail(error, ERROR_FAILED,
                                      "walferry cannot start yet; apply the fix of each error"));
}
