/*
 * redirect.h
 *		Has plans call walferry.capture_pg_notify() instead of pg_notify().
 */
#ifndef WALFERRY_REDIRECT_H
#define WALFERRY_REDIRECT_H

extern void redirect_init(void);

/* walferry.capture_pg_notify() in this database, or InvalidOid if it is missing or unusable. */
extern Oid redirect_target(void);

#endif
