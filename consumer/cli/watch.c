/*
 * `walferry watch` runs the pipeline on a temporary slot, with no state.
 *
 * The slot goes with the connection, so an error cannot be recovered from without a gap, and ends
 * the command.
 */
#include "cli/commands.h"

#include <poll.h>
#include <unistd.h>

#include "catalog/catalog.h"
#include "pipeline/loop.h"
#include "session/rules_check.h"
#include "session/slot_creation.h"

static bool check_selection(Session *session, Error *error)
{
    const Selection *selection = &session->config->source.selection;
    Catalog catalog;

    if (!source_read_catalog(&session->source, session->connection, &catalog, error))
        return false;
    catalog_warn_unmatched(&catalog, "source.tables", selection->tables);
    catalog_warn_unmatched(&catalog, "source.exclude_tables", selection->exclude_tables);
    catalog_warn_left_out(&catalog);
    catalog_free(&catalog);
    return rules_check(session, error);
}

/* Makes the temporary slot, and starts the session's position there. */
static bool prepare_slot(Session *session, Error *error)
{
    const SourceConfig *source = &session->config->source;
    Connection *connection = session->connection;
    bool locked;

    /* Nobody else wants this lock, but it comes with the timeouts for a frozen client. */
    if (!slot_try_lock(connection, source->slot, &locked, error))
        return false;
    if (!server_check_asynchronous(connection, source, error))
        return false;
    if (!source_check(&session->source, connection, USE_BRIEFLY, error) ||
        !check_selection(session, error))
        return false;
    if (!create_slot_visibly(connection, source->slot, session->source.plugin->name, SLOT_TEMPORARY,
                             error))
        return false;
    return session_inspect(session, error) &&
           session_bind(session, session->slot.confirmed, error) &&
           source_can_report_ddl(&session->source, connection, &session->plugin_is_later, error) &&
           session_begin_rules(session, error);
}

bool command_watch(const Config *config, const Options *options, Error *error)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    Config own = *config;
    LoopRun run = {0};
    char slot[64] = "";
    Session session;

    (void)options;
    own.source.slot = slot;
    own.sink.to_stdout = true;
    own.sink.state_file = "";
    session_open(&session, &own);
    if (session_connect(&session, error)) {
        print_to(slot, sizeof(slot), "walferry_watch_%d", PQbackendPID(session.connection->pg));
        if (prepare_slot(&session, error))
            loop_run(&session, &run, error);
    }
    session_close(&session);
    /* The loop always ends in an error. A closed output, as in `walferry watch | head`, is none. */
    return poll(&output, 1, 0) > 0 && (output.revents & POLLERR) != 0;
}
