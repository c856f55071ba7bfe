/*
 * Asks the daemon to read keys again. A request names keys only, so it can put no wrong value into
 * a topic however late it is served.
 *
 * A published key that is hashed, chosen or rounded does not lead back to its row. Such a row is
 * sought by reading its table once more. If only the topic has it, nothing can name it.
 */
#include <stdlib.h>

#include "event/message.h"
#include "observe/progress_display.h"
#include "snapshot/plan.h"
#include "verify/verification.h"

/* The daemon stores the keys that are waiting with each commit, so they go a few at a time. */
enum { REQUEST_BYTES = 128 * 1024 };

/* The real keys of the rows that are sought are held in memory. */
enum { MAX_SOUGHT = 200000 };

typedef struct Repairer {
    Verification *verification;
    Reading batch; /* of one leaf and one verdict */
    int verdict;
    Repair **repairs; /* of the request that is being filled */
    size_t count;
    size_t bytes;
    uint64_t sent;
    uint64_t total;

    Buffer sought;  /* the uint64_t hashes of those suspects' keys */
    Readings scans; /* of their leaves */
    Readings found; /* their real keys, in batches */
} Repairer;

static void drop_repairs(Repairer *repairer)
{
    while (repairer->count > 0)
        message_free(repairer->repairs[--repairer->count]);
    free(repairer->repairs);
    repairer->repairs = NULL;
    repairer->bytes = 0;
}

static bool send_request(Repairer *repairer, Error *error)
{
    Verification *verification = repairer->verification;
    Session *session = &verification->session;
    Request request = WALFERRY__V1__SNAPSHOT_REQUEST__INIT;
    Buffer encoded = {0};
    bool ok;

    if (repairer->count == 0)
        return true;
    request.repairs = repairer->repairs;
    request.n_repairs = repairer->count;
    message_pack(&request.base, &encoded);
    ok = session->sink->ops->add_request(session->sink, buffer_bytes(&encoded),
                                         session->state.position.request_offset, error) &&
         verification_await(verification, session->state.position.lsn, error);
    buffer_free(&encoded);
    drop_repairs(repairer);
    return ok;
}

static bool add_repair(Repairer *repairer, const Leaf *leaf, Bytes keys, int64_t ends_drift,
                       Error *error)
{
    const Seal *seal = &repairer->verification->session.state.seal;
    Repair repair = WALFERRY__V1__REPAIR__INIT;
    Buffer sealed = {0};

    repair.is_sealed = seal->is_in_use && keys.size > 0;
    if (repair.is_sealed && !seal_close(seal, keys, &sealed, error)) {
        buffer_free(&sealed);
        return false;
    }
    repair.table_id = leaf->relation->table->id;
    repair.keys = binary_of_bytes(repair.is_sealed ? buffer_bytes(&sealed) : keys);
    repair.ends_drift = ends_drift;
    repairer->repairs = xrealloc(repairer->repairs, repairer->count + 1, sizeof(Repair *));
    repairer->repairs[repairer->count++] = message_copy(&repair.base);
    repairer->bytes += keys.size + sizeof(repair);
    buffer_free(&sealed);
    return repairer->bytes < REQUEST_BYTES || send_request(repairer, error);
}

/* A key that the server refuses would make the daemon copy the whole table, so it is tried here. */
static bool end_batch(Repairer *repairer, Error *error)
{
    Reading *batch = &repairer->batch;
    Readings trial = {0};
    bool ok;

    if (batch->keys.size == 0)
        return true;
    batch->leaf->target->needs_scan = false;
    buffer_add(&readings_add(&trial, batch->leaf)->keys, batch->keys.data, batch->keys.size);
    ok = tables_read(repairer->verification, &trial, (RowTaker){0}, error);
    if (ok && !batch->leaf->target->needs_scan && batch->leaf->target->problem == NULL) {
        repairer->sent += batch->key_count;
        ok = add_repair(repairer, batch->leaf, buffer_bytes(&batch->keys), 0, error);
    }
    batch->keys.size = batch->key_count = 0;
    progress_show_work("repairing", repairer->sent, repairer->total, "keys");
    return ok;
}

static void seek(Repairer *repairer, Leaf *leaf, const Suspect *suspect)
{
    Readings *scans = &repairer->scans;
    uint64_t hash = ledger_hash_key(suspect->target, suspect->key);

    if (suspect->verdict == VERDICT_EXTRA || key_is_keyless(suspect->key) ||
        leaf->relation->table->key_count == 0 || repairer->sought.size >= MAX_SOUGHT * sizeof(hash))
        return;
    buffer_add(&repairer->sought, &hash, sizeof(hash));
    if (scans->count == 0 || scans->items[scans->count - 1].leaf != leaf)
        (void)readings_add(scans, leaf);
}

static int compare_hashes(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool take_if_sought(void *context, Leaf *leaf, const Digest *digest, Bytes kafka_key,
                           Row own_key, Error *error)
{
    Repairer *repairer = context;
    uint64_t hash = ledger_hash_key(digest->target->index,
                                    digest_key(repairer->verification, digest, kafka_key));
    Reading *found;

    (void)error;
    if (bsearch(&hash, repairer->sought.data, repairer->sought.size / sizeof(hash), sizeof(hash),
                compare_hashes) == NULL)
        return true;
    found = readings_find_room(&repairer->found, leaf);
    found->key_count += plan_add_key(&found->keys, own_key, REPAIR_LINE_END);
    return true;
}

static bool repair_sought(Repairer *repairer, Error *error)
{
    bool ok;

    if (repairer->sought.size == 0)
        return true;
    qsort(repairer->sought.data, repairer->sought.size / sizeof(uint64_t), sizeof(uint64_t),
          compare_hashes);
    ok = tables_read(repairer->verification, &repairer->scans, (RowTaker){take_if_sought, repairer},
                     error);
    for (size_t i = 0; ok && i < repairer->found.count; i++) {
        const Reading *found = &repairer->found.items[i];

        repairer->batch.leaf = found->leaf;
        buffer_add(&repairer->batch.keys, found->keys.data, found->keys.size);
        repairer->batch.key_count = found->key_count;
        ok = end_batch(repairer, error);
    }
    return ok;
}

static bool take_suspect(void *context, const Suspect *suspect, Error *error)
{
    Repairer *repairer = context;
    Target *target = repairer->verification->targets[suspect->target];
    Leaf *leaf = id_map_find(&target->leaves, suspect->leaf);

    if (leaf == NULL || target->problem != NULL)
        return true;
    if ((!reading_has_room(&repairer->batch, leaf) || suspect->verdict != repairer->verdict) &&
        !end_batch(repairer, error))
        return false;
    repairer->batch.leaf = leaf;
    repairer->verdict = suspect->verdict;
    if (key_add_line(repairer->verification, leaf, suspect->key, &repairer->batch.keys))
        repairer->batch.key_count++;
    else
        seek(repairer, leaf, suspect);
    return true;
}

bool repair_suspects(Verification *verification, uint64_t *sent, Error *error)
{
    Repairer repairer = {.verification = verification,
                         .total = verification_suspects(verification)};
    bool ok = ledger_read_suspects(verification->ledger, take_suspect, &repairer, error) &&
              end_batch(&repairer, error) && repair_sought(&repairer, error) &&
              send_request(&repairer, error);

    *sent = repairer.sent;
    buffer_free(&repairer.batch.keys);
    buffer_free(&repairer.sought);
    readings_free(&repairer.scans);
    readings_free(&repairer.found);
    drop_repairs(&repairer);
    return ok;
}

bool repair_end_marks(Verification *verification, Error *error)
{
    Repairer repairer = {.verification = verification};
    bool ok = true;

    for (size_t i = 0; ok && i < verification->target_count; i++) {
        const Target *target = verification->targets[i];
        Leaf **leaves = (Leaf **)id_map_items(&target->leaves);
        bool is_proved = target_is_equal(target) && target->counts[VERDICT_UNJUDGED] == 0;

        for (size_t k = 0; ok && is_proved && k < target->leaves.count; k++)
            ok = leaves[k]->drift == 0 ||
                 add_repair(&repairer, leaves[k], (Bytes){0}, leaves[k]->drift, error);
        free(leaves);
    }
    ok = ok && send_request(&repairer, error);
    drop_repairs(&repairer);
    return ok;
}
