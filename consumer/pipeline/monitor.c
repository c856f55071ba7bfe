#include "pipeline/monitor.h"

#include "position/guard.h"

#define ROUND_INTERVAL SECONDS(2)

bool monitor_open(Monitor *monitor, Session *session, Error *error)
{
    /* Only a replication connection knows a standby's timeline without delay. */
    ConnectionKind kind = session->server.standby ? session->connection->kind : CONNECTION_ORDINARY;

    *monitor = (Monitor){.session = session,
                         .next_round = clock_now() + ROUND_INTERVAL,
                         .wal_end = session->server.wal_end};
    monitor->connection = connection_open_beside(session->connection, kind, error);
    if (monitor->connection == NULL)
        return false;
    monitor->connection->ignores_stop = true;
    return true;
}

void monitor_close(Monitor *monitor)
{
    connection_close(monitor->connection);
}

bool monitor_check_slot(Monitor *monitor, Error *error)
{
    Session *session = monitor->session;
    const Position *position = &session->state.position;

    return slot_read(monitor->connection, position->slot, &session->slot, error) &&
           guard_slot_position(position, &session->slot, error);
}

bool monitor_check_timeline(Monitor *monitor, Error *error)
{
    const Server *server = &monitor->session->server;
    uint32_t timeline;
    bool standby;

    if (!server->standby)
        return true;
    if (!server_read_timeline(monitor->connection, &timeline, &standby, error))
        return false;
    return (standby && timeline == server->timeline) ||
           fail(error, ERROR_TRANSIENT, "the server has moved from timeline %u to %u",
                server->timeline, timeline);
}

bool monitor_make_round(Monitor *monitor, Error *error)
{
    monitor->next_round = clock_now() + ROUND_INTERVAL;
    /* Ends the session at a shutdown, for which a sender would first work off its whole backlog. */
    return server_read_wal_end(monitor->connection, &monitor->wal_end, error) &&
           server_check_asynchronous(monitor->connection, error);
}
