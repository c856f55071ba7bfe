/* Applies one bucket's entries as a subscriber would, and judges each of its keys. */
#include <stdlib.h>

#include "observe/progress_display.h"
#include "verify/verification.h"

/* What one side has under a key. Only rows with no key come more than once. */
typedef struct Side {
    uint64_t rows;
    uint32_t leaf;
} Side;

/* In the arena, each is followed by its key, the subscriber's slots, and the table's. */
typedef struct Folded {
    uint64_t hash;
    uint32_t target;
    uint32_t key_size;
    Side held;
    Side stored;
    Moment held_since;
    int32_t partition;
    bool is_asked;
    bool is_in_window; /* It has had a record in the window, so the table's row is known. */
    bool is_right;
} Folded;

typedef struct Fold {
    Verification *verification;
    Buffer arena;
    size_t *places; /* an open hash table of offsets into the arena, each plus one */
    size_t capacity;
    size_t count;
} Fold;

static size_t slot_count(const Fold *fold, uint32_t target, Bytes key)
{
    return key_is_keyless(key) ? 0 : fold->verification->targets[target]->slot_count;
}

static size_t folded_size(size_t slots, size_t key_size)
{
    size_t size = sizeof(Folded) + 2 * slots * sizeof(uint32_t) + key_size + sizeof(uint32_t) - 1;

    return (size + _Alignof(Folded) - 1) / _Alignof(Folded) * _Alignof(Folded);
}

static Bytes key_of(const Folded *folded)
{
    return (Bytes){(const uint8_t *)(folded + 1), folded->key_size};
}

static uint32_t *held_slots(Folded *folded)
{
    return (uint32_t *)(folded + 1) + (folded->key_size + sizeof(uint32_t) - 1) / sizeof(uint32_t);
}

static Folded *folded_at(const Fold *fold, size_t place)
{
    return (Folded *)(fold->arena.data + place - 1);
}

static size_t *find_place(const Fold *fold, uint64_t hash, uint32_t target, Bytes key)
{
    for (size_t index = hash;; index++) {
        size_t *place = &fold->places[index & (fold->capacity - 1)];
        const Folded *folded = *place != 0 ? folded_at(fold, *place) : NULL;

        if (folded == NULL ||
            (folded->hash == hash && folded->target == target && bytes_equal(key_of(folded), key)))
            return place;
    }
}

static void grow(Fold *fold)
{
    size_t *old = fold->places;
    size_t count = fold->capacity;

    fold->capacity = count > 0 ? count * 2 : 1024;
    fold->places = xcalloc(fold->capacity, sizeof(size_t));
    for (size_t i = 0; i < count; i++) {
        const Folded *folded = old[i] != 0 ? folded_at(fold, old[i]) : NULL;

        if (folded != NULL)
            *find_place(fold, folded->hash, folded->target, key_of(folded)) = old[i];
    }
    free(old);
}

static Folded *obtain(Fold *fold, uint32_t target, Bytes key)
{
    uint64_t hash = ledger_hash_key(target, key);
    size_t *place;

    if (fold->count * 2 >= fold->capacity)
        grow(fold);
    place = find_place(fold, hash, target, key);
    if (*place == 0) {
        size_t size = folded_size(slot_count(fold, target, key), key.size);
        Folded *folded = memset(buffer_room(&fold->arena, size), 0, size);

        *place = fold->arena.size + 1;
        fold->arena.size += size;
        fold->count++;
        *folded = (Folded){.hash = hash, .target = target, .key_size = (uint32_t)key.size};
        if (key.size > 0)
            memcpy(folded + 1, key.data, key.size);
    }
    return folded_at(fold, *place);
}

static bool is_before(Moment a, Moment b)
{
    if (a.lsn != b.lsn)
        return a.lsn < b.lsn;
    return a.ordinal != b.ordinal ? a.ordinal < b.ordinal : a.order < b.order;
}

static Mark find_mark(Target *target, uint32_t leaf, int32_t partition)
{
    const Marks *marks = target->marks.count > 0 ? id_map_find(&target->marks, leaf) : NULL;

    return marks != NULL && partition < marks->count ? marks->partitions[partition] : (Mark){0};
}

/* Returns the latest truncate that covers a leaf's rows in a partition. */
static Moment last_truncate(const Fold *fold, Target *target, uint32_t leaf, int32_t partition)
{
    int32_t place = fold->verification->format->layout->only_changes ? 0 : partition;
    Moment whole = find_mark(target, 0, place).truncated;
    Moment own = leaf != 0 ? find_mark(target, leaf, place).truncated : whole;

    return is_before(whole, own) ? own : whole;
}

/* With `trusts_unchanged`, a value that only an earlier record could have given counts as equal. */
static bool is_equal(Folded *folded, size_t slots, bool trusts_unchanged)
{
    const uint32_t *held = held_slots(folded);
    const uint32_t *stored = held + slots;

    if (folded->held.rows != folded->stored.rows)
        return false;
    if (folded->held.rows == 0 || slots == 0)
        return true;
    if (folded->held.leaf != folded->stored.leaf || held[0] != stored[0])
        return false;
    for (size_t i = 1; i < slots; i++) {
        uint32_t ours = held[i] == SLOT_ABSENT ? SLOT_NULL : held[i];
        uint32_t theirs = stored[i] == SLOT_ABSENT ? SLOT_NULL : stored[i];

        if (ours != theirs && ours != SLOT_OMITTED && theirs != SLOT_OMITTED &&
            theirs != SLOT_UNCHANGED && !(ours == SLOT_UNCHANGED && trusts_unchanged))
            return false;
    }
    return true;
}

static void put(Folded *folded, size_t slots, const void *given)
{
    uint32_t *held = held_slots(folded);

    for (size_t i = 0; i < slots; i++) {
        uint32_t slot;

        memcpy(&slot, (const uint32_t *)given + i, sizeof(slot));
        if (i == 0 || folded->held.rows == 0 || (slot != SLOT_ABSENT && slot != SLOT_UNCHANGED))
            held[i] = slot;
    }
    folded->held.rows = slots > 0 ? 1 : folded->held.rows + 1;
}

/*
 * A record from before the last truncate leaves nothing behind. A key is in two partitions only if
 * the topic has been given more, and then its later record counts.
 */
static void apply(Fold *fold, Folded *folded, const Entry *entry, size_t slots, const void *given)
{
    Target *target = fold->verification->targets[entry->target];
    Moment moment = {entry->lsn, entry->order, entry->ordinal};
    bool is_wiped = is_before(moment, last_truncate(fold, target, entry->leaf, entry->partition));

    if (slots > 0 && entry->partition != folded->partition && is_before(moment, folded->held_since))
        return;
    folded->partition = entry->partition;
    folded->held_since = moment;
    if (entry->kind == ENTRY_PUT && !is_wiped) {
        put(folded, slots, given);
        folded->held.leaf = entry->leaf;
    } else if (slots > 0 || !is_wiped) {
        folded->held.rows -= folded->held.rows > 0;
    }
}

static void take_entry(void *context, const Entry *entry, Bytes key, const void *given)
{
    Fold *fold = context;
    const Verification *verification = fold->verification;
    bool is_record = entry->kind == ENTRY_PUT || entry->kind == ENTRY_REMOVE;
    bool is_in_window = is_record && entry->order >= verification->window;
    size_t slots = slot_count(fold, entry->target, key);
    Folded *folded;

    if (!is_record && entry->round != verification->round)
        return;
    folded = obtain(fold, entry->target, key);
    if (entry->kind == ENTRY_ASK) {
        folded->is_asked = true;
    } else if (entry->kind == ENTRY_ROW) {
        folded->stored = (Side){slots > 0 ? 1 : folded->stored.rows + 1, entry->leaf};
        if (slots > 0)
            memcpy(held_slots(folded) + slots, given, slots * sizeof(uint32_t));
    } else {
        if (is_in_window && !folded->is_in_window)
            folded->is_right = is_equal(folded, slots, false);
        folded->is_in_window |= is_in_window;
        apply(fold, folded, entry, slots, given);
        folded->is_right |= is_in_window && is_equal(folded, slots, false);
    }
}

static bool is_cut(Target *target, uint32_t leaf)
{
    for (size_t i = 0; i < target->cut_count; i++) {
        Mark own = find_mark(target, leaf, target->cut[i]);

        if (!own.has_copy && own.truncated.order == 0 &&
            find_mark(target, 0, target->cut[i]).truncated.order == 0)
            return true;
    }
    return false;
}

/* Returns the earlier table that had a leaf's name when a row was published, or NULL. */
static const Tenure *find_tenure(Target *target, uint32_t leaf, Lsn published)
{
    const Tenures *tenures = id_map_find(&target->tenures, leaf);
    const Tenure *found = NULL;

    for (size_t i = 0; tenures != NULL && i < tenures->count; i++) {
        const Tenure *tenure = &tenures->items[i];

        if (tenure->left_at >= published && (found == NULL || tenure->left_at < found->left_at))
            found = tenure;
    }
    return found;
}

/* The daemon's source.on_drop counts, since this command may have been given other settings. */
static bool is_kept(const Fold *fold, Target *target, const Folded *folded)
{
    bool is_partitioned = id_map_find(&target->leaves, 0) == NULL;
    const Leaf *present = id_map_find(&target->leaves, folded->held.leaf);
    const Tenure *tenure;

    if (target->keeps_all)
        return true;
    /* pgoutput sends such rows for a leaf that is filled before it gets its key and its root. */
    if (present != NULL && present->is_keyed && key_is_keyless(key_of(folded)))
        return false;
    if (!is_partitioned || folded->held.leaf == 0 ||
        fold->verification->session.state.position.tracking.truncates_dropped)
        return false;
    tenure = find_tenure(target, folded->held.leaf, folded->held_since.lsn);
    return tenure != NULL ? !tenure->is_dead : present == NULL;
}

/* Returns VERDICT_COUNT for a key that is right. */
static Verdict judge(const Fold *fold, Folded *folded, size_t slots)
{
    const Verification *verification = fold->verification;
    Target *target = verification->targets[folded->target];
    bool is_extra = folded->held.rows > folded->stored.rows;
    uint32_t leaf = is_extra ? folded->held.leaf : folded->stored.leaf;

    if (folded->is_right || is_equal(folded, slots, false))
        return VERDICT_COUNT;
    /* All that a subscriber has after a truncate in the window has been published since. */
    if (last_truncate(fold, target, leaf, folded->partition).order >= verification->window)
        return VERDICT_COUNT;
    /* A partition that is newer than this run has not been read. */
    if (is_extra && id_map_find(&target->leaves, leaf) == NULL &&
        folded->held_since.lsn > verification->began_at)
        return VERDICT_COUNT;
    if (is_extra)
        return is_kept(fold, target, folded) ? VERDICT_KEPT : VERDICT_EXTRA;
    if (folded->held.rows < folded->stored.rows)
        return is_cut(target, leaf) ? VERDICT_UNJUDGED : VERDICT_MISSING;
    return is_equal(folded, slots, true) && is_cut(target, leaf) ? VERDICT_UNJUDGED
                                                                 : VERDICT_DIFFERENT;
}

static bool verdict_is_wrong(Verdict verdict)
{
    return verdict <= VERDICT_DIFFERENT;
}

static bool judge_bucket(Fold *fold, Error *error)
{
    Verification *verification = fold->verification;

    for (size_t at = 0; at < fold->arena.size;) {
        Folded *folded = folded_at(fold, at + 1);
        Target *target = verification->targets[folded->target];
        size_t slots = slot_count(fold, folded->target, key_of(folded));
        bool counts = (verification->round == 0 || folded->is_asked) && target->problem == NULL;
        Verdict verdict = counts ? judge(fold, folded, slots) : VERDICT_COUNT;
        uint64_t held = folded->held.rows;
        uint64_t stored = folded->stored.rows;
        Suspect suspect = {
            folded->target, held > stored ? folded->held.leaf : folded->stored.leaf, (int)verdict,
            held > stored ? held - stored : stored - held + (held == stored), key_of(folded)};

        at += folded_size(slots, folded->key_size);
        if (verdict == VERDICT_COUNT)
            continue;
        if (!verdict_is_wrong(verdict)) {
            target_count(target, &suspect);
            continue;
        }
        target->suspects += suspect.rows;
        if (!ledger_add_suspect(verification->ledger, &suspect, error))
            return false;
    }
    return true;
}

bool fold_round(Verification *verification, Error *error)
{
    size_t buckets = ledger_bucket_count(verification->ledger);
    Fold fold = {.verification = verification};
    bool ok = ledger_clear_suspects(verification->ledger, error);

    for (size_t i = 0; i < verification->target_count; i++)
        verification->targets[i]->suspects = 0;
    for (size_t i = 0; ok && i < buckets; i++) {
        if (!ledger_take_ask(verification->ledger, i) && verification->round > 0)
            continue;
        progress_show_work("comparing", i, buckets, "parts");
        fold.arena.size = fold.count = 0;
        if (fold.capacity > 0)
            memset(fold.places, 0, fold.capacity * sizeof(size_t));
        ok = verification_check_time(verification, error) &&
             ledger_read_bucket(verification->ledger, i, take_entry, &fold, error) &&
             judge_bucket(&fold, error);
    }
    buffer_free(&fold.arena);
    free(fold.places);
    return ok;
}
