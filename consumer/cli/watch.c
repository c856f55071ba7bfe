/*
 * `walferry watch`: the pipeline on a temporary slot, with no state.
 *
 * The slot goes with the connection, so an error cannot be recovered from without a gap, and ends
 * the command.
 */
#include "cli/commands.h"

#include <poll.h>
#include <unistd.h>

#include "pipeline/pump.h"
#include "pipeline/slot_creation.h"
#include "source/catalog.h"

static bool check_selection(Connection *connection, Error *error)
{
    Catalog catalog;

    if (!plugin_read_catalog(connection, &catalog, error))
        return false;
    catalog_warn_unmatched(&catalog, "source.tables", connection->config->tables);
    catalog_warn_unmatched(&catalog, "source.exclude_tables", connection->config->exclude_tables);
    catalog_warn_left_out(&catalog);
    catalog_free(&catalog);
    return catalog_check_excluded_columns(connection, error);
}

static bool output_is_closed(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};

    return poll(&output, 1, 0) > 0 && (output.revents & POLLERR) != 0;
}

bool command_watch(const Config *config, const Options *options, Error *error)
{
    Config own = *config;
    PumpRun run = {0};
    char slot[64] = "";
    Session session;
    bool locked;

    (void)options;
    own.source.slot = slot;
    own.sink.to_stdout = true;
    own.source.truncate_by_leaf = false;
    own.sink.state_file = "";
    session_open(&session, &own);
    if (session_connect(&session, error)) {
        print_to(slot, sizeof(slot), "walferry_watch_%d", PQbackendPID(session.connection->pg));
        /* Nobody else wants this lock, but it comes with the timeouts for a frozen client. */
        if (slot_try_lock(session.connection, slot, &locked, error) &&
            server_check_asynchronous(session.connection, error) &&
            plugin_check(session_plugin(&session), session.connection, USE_BRIEFLY, error) &&
            check_selection(session.connection, error) &&
            create_slot_visibly(session.connection, slot, session_plugin(&session)->name, true,
                                error) &&
            session_inspect(&session, error) &&
            session_bind(&session, session.slot.confirmed, error))
            pump_run(&session, &run, error);
    }
    session_close(&session);
    return output_is_closed(); /* as in `walferry watch | head` */
}
