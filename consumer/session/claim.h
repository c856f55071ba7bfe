/* The one path by which every start, and every recovery, becomes the pipeline's owner. */
#ifndef WALFERRY_SESSION_CLAIM_H
#define WALFERRY_SESSION_CLAIM_H

#include "session/session.h"

/* What a process has to remember from one session to the next. Start with zeroes. */
typedef struct Claimant {
    bool adopt;       /* --adopt */
    bool has_locked;  /* It has held the lock, in this or an earlier session. */
    bool had_to_wait; /* Its first lock was held, so another daemon was using the slot. */
    bool made_slot;   /* If so, finding that slot with no state is no adoption. */
    bool found_state; /* It has read or stored a state, so the pipeline is established. */
    bool has_claimed;
    bool has_prepared; /* the selection has been checked and its topics made */

    /*
     * Unless this is 0, an earlier session has sent records with no transaction and has not stored
     * them. It is the pid of that session on the server.
     */
    int straying_pid;
} Claimant;

/* Takes the slot's lock, waiting as a spare while another process has it. */
bool claim_await_lock(Session *session, Claimant *claimant, Error *error) MUST_CHECK;

/*
 * With the lock held: checks the state against the server, fences any predecessor, checks again,
 * and stores this process as the owner. With no state, creates or adopts the slot first.
 */
bool claim_pipeline(Session *session, Claimant *claimant, Error *error) MUST_CHECK;

#endif
