/*
 * session.h
 *		LISTEN and UNLISTEN in a session on a hot standby.
 */
#ifndef WALFERRY_STANDBY_SESSION_H
#define WALFERRY_STANDBY_SESSION_H

extern void session_init(void);

#endif
