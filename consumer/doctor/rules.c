/* Reports what a start would say of the settings that hide or shape data. */
#include "doctor/examination.h"
#include "session/rules_check.h"

static void report(void *context, const Objection *objection)
{
    Examination *exam = context;

    exam->rules_refused |= objection->weight == WEIGHT_REFUSAL;
    (void)findings_add_error(
        exam->findings, objection->id,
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
    ok = rules_examine(&session, report, exam, error);
    session.connection = NULL;
    session_close(&session);
    return ok;
}
