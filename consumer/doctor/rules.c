/* Reports what a start would say of the settings that hide or shape data. */
#include "doctor/examination.h"
#include "session/rules_check.h"

static void report(void *findings, const Objection *objection)
{
    (void)findings_add_error(
        findings, objection->id,
        objection->weight == WEIGHT_REFUSAL ? SEVERITY_ERROR : SEVERITY_WARNING, objection->words);
}

/* The state knows the columns' earlier names. Where it cannot be read, other checks say why. */
bool check_rules(Examination *exam, Error *error)
{
    Session session;
    bool ok;

    if (exam->publication_refused && exam->source.plugin == &walferry_plugin)
        return true;
    session_open(&session, exam->config);
    session.connection = exam->connection;
    session.source = exam->source;
    if (exam->state_readable && !session_read_state(&session, error))
        session.state.status = STATE_ABSENT;
    ok = rules_examine(&session, report, exam->findings, error);
    session.connection = NULL;
    session_close(&session);
    return ok;
}
