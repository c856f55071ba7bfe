/* `walferry position show`: the state, and beside it the server's view. It changes nothing. */
#include "cli/commands.h"

#include <inttypes.h>

#include "cli/report.h"
#include "observe/log.h"
#include "pipeline/session.h"

static const char *const status_names[] = {
    [STATE_ABSENT] = "absent",   [STATE_PRESENT] = "present", [STATE_DROPPED] = "dropped",
    [STATE_DAMAGED] = "damaged", [STATE_TOO_NEW] = "too_new",
};

static void report_state(Report *report, const Session *session)
{
    const Position *position = &session->state.position;

    report_text(report, "state", "%s", status_names[state_status(&session->state)]);
    report_text(report, "location", "%s", session->sink->state_location);
    if (session->state.status != STATE_PRESENT)
        return;
    report_lsn(report, "lsn", position->lsn);
    report_number(report, "epoch", position->epoch);
    if (position->split_lsn != 0) {
        report_lsn(report, "split_commit_lsn", position->split_lsn);
        report_number(report, "split_next_ordinal", (int64_t)position->split_ordinal);
    }
    report_text(report, "system_id", "%" PRIu64, position->system_id);
    report_number(report, "timeline", position->timeline);
    report_text(report, "database", "%s", position->database);
    report_text(report, "slot", "%s", position->slot);
    report_text(report, "owner", "%s", position->owner.name);
}

static void report_server(Report *report, const Session *session)
{
    const Slot *slot = &session->slot;

    report_text(report, "server_system_id", "%" PRIu64, session->server.system_id);
    report_number(report, "server_timeline", session->server.timeline);
    report_lsn(report, "server_wal_end", session->server.wal_end);
    report_text(report, "slot_status", "%s", slot_status_name(slot));
    if (slot->exists) {
        report_lsn(report, "slot_lsn", slot->confirmed);
        report_number(report, "slot_held_bytes", slot->held_bytes);
    }
}

bool command_position_show(const Config *config, const Options *options, Error *error)
{
    Report report = {.json = options->json};
    Session session;
    bool ok;

    session_open(&session, config);
    ok = session_read_state(&session, error);
    if (ok) {
        report_state(&report, &session);
        /* The state is worth seeing most of all when the server is gone. */
        session.connection = connection_open(&config->source, CONNECTION_ORDINARY, error);
        if (session.connection != NULL && session_inspect(&session, error))
            report_server(&report, &session);
        else
            log_warning("%s", error->message);
        ok = report_show(&report, error);
    }
    session_close(&session);
    return ok;
}
