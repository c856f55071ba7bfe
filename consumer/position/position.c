#include "position/position.h"

/* An owner takes one number for each chunk and mark, and never this many between two commits. */
enum { UNSTORED_SNAPSHOT_NUMBERS = 1 << 24 };

void position_reset(Position *position, uint32_t epoch, Lsn lsn)
{
    *position = (Position){.epoch = epoch, .lsn = lsn};
}

/* The server may not be the one that had the split transaction or the last commit. */
void position_open_epoch(Position *position, uint32_t epoch)
{
    position->epoch = epoch;
    position->split_lsn = position->split_ordinal = 0;
    position->last_commit = (LastCommit){0};
    position->repeats_until = 0;
}

/* A state of 0.1.0 has no filter, but its selection's hash covers the same options. */
bool position_has_filter(const Position *position, const OptionHashes *options)
{
    if (position->filter.hash != 0)
        return position->filter.hash == options->filter;
    return position->last_commit.selection == options->all_options;
}

/*
 * The check for a restored server compares the last commit with what the slot gives. Another plugin
 * or publication may be unable to read that commit, so it is forgotten then. Under another filter
 * it can still be found, but what lies between it and the position proves nothing any more.
 */
static void carry_last_commit_over(Position *position, const OptionHashes *options, Lsn lsn)
{
    Lsn published = lsn_max(lsn, position->split_lsn);

    if (position->last_commit.selection == 0 || position->numbering != options->numbering) {
        position->last_commit = (LastCommit){.lsn = published};
        position->filter.since = published;
    } else if (!position_has_filter(position, options)) {
        position->filter.since = published;
    }
    position->filter.hash = options->filter;
    position->last_commit.selection = options->selection;
}

/*
 * An owner with no transactions may have published more than it has stored. But it could not read
 * past the end of WAL, since its session on the server has ended before ours got the lock.
 */
static void allow_for_unstored_events(Position *position, const Server *server)
{
    /* A standby can be behind where it was, and will get there again. A new timeline may not. */
    if (position->timeline != server->timeline && position->repeats_until > server->wal_end)
        position->repeats_until = server->wal_end;
    if (position->may_be_ahead) {
        position->snapshot_sequence += UNSTORED_SNAPSHOT_NUMBERS;
        position->repeats_until = lsn_max(position->repeats_until, server->wal_end);
    }
}

void position_bind(Position *position, const Binding *binding, Lsn lsn)
{
    const Server *server = binding->server;

    carry_last_commit_over(position, &binding->options, lsn);
    allow_for_unstored_events(position, server);
    position->may_be_ahead = binding->may_run_ahead;
    position->system_id = server->system_id;
    position->timeline = server->timeline;
    position->timeline_start = binding->timeline_start;
    position->database_oid = server->database_oid;
    print_to(position->database, sizeof(position->database), "%s", server->database);
    print_to(position->slot, sizeof(position->slot), "%s", binding->slot);
    position->lsn = lsn;
    position->numbering = binding->options.numbering;
    position->owner = binding->owner;
}

void position_settle(Position *position)
{
    position->may_be_ahead = false;
}

void position_advance(Position *position, Lsn lsn)
{
    position->lsn = lsn_max(position->lsn, lsn);
    if (lsn >= position->split_lsn)
        position->split_lsn = position->split_ordinal = 0;
}

void position_pass_commit(Position *position, Lsn end, uint64_t xid, int64_t commit_time)
{
    LastCommit *last = &position->last_commit;

    if (end >= last->lsn)
        *last = (LastCommit){end, xid, commit_time, last->selection};
    position_advance(position, end);
}

void position_split(Position *position, Lsn commit_lsn, uint64_t next_ordinal)
{
    position->split_lsn = commit_lsn;
    position->split_ordinal = next_ordinal;
}

uint64_t position_take_snapshot_number(Position *position)
{
    return position->snapshot_sequence++;
}

void position_pass_requests(Position *position, int64_t offset)
{
    position->request_offset = offset;
}

void position_set_shaping(Position *position, Shaping shaping)
{
    position->shaping = shaping;
}

void position_set_tracking(Position *position, Tracking tracking)
{
    position->tracking = tracking;
}

/*
 * A transaction between the position and the split one was passed over by the predecessor. It shows
 * up only if a filter has changed since, and publishing it now would break the order of identities.
 */
uint64_t position_first_unpublished(const Position *position, Lsn commit_lsn)
{
    if (commit_lsn <= position->lsn || commit_lsn < position->split_lsn)
        return ALL_PUBLISHED;
    return commit_lsn == position->split_lsn ? position->split_ordinal : 0;
}
