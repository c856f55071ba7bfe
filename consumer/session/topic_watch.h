/*
 * Notices what others do to the pipeline's topics: a topic that is deleted, whether or not it is
 * made again, and one that is given more partitions. Each change is logged and counted once.
 *
 * The state remembers each topic's partitions, and how far one of them has been written. A session
 * compares that with Kafka when it begins. While it runs it only looks for a difference, and ends
 * if there is one, so that the next session finds the change and opens the topic afresh.
 */
#ifndef WALFERRY_SESSION_TOPIC_WATCH_H
#define WALFERRY_SESSION_TOPIC_WATCH_H

#include "record/outbox.h"
#include "session/session.h"

/*
 * After the fence: reports what has changed since the state was stored, and follows the sink's news
 * of topics from now on. It also creates -requests. The sink's context must be the session.
 */
bool topic_watch_begin(Session *session, Error *error) MUST_CHECK;

/* Has the sink look up these tables' topics, which `create` also makes, and all remembered ones. */
bool topic_watch_prepare(Session *session, char *const *names, size_t count, bool create,
                         Error *error) MUST_CHECK;

/* While nothing is uncommitted: fails if a topic has changed, and sets when to call it again. */
bool topic_watch_check(Session *session, Millis *next_check, Error *error) MUST_CHECK;

/* The state remembers the topics of outboxes, so that their limit outlasts a restart. */
TopicRegister topic_watch_register(Session *session);

#endif
