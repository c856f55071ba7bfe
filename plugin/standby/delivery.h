/*
 * delivery.h
 *		Sending a listening session's notifications to its client.
 */
#ifndef WALFERRY_STANDBY_DELIVERY_H
#define WALFERRY_STANDBY_DELIVERY_H

#include "access/xlogdefs.h"

typedef bool (*DeliveryFilter)(const char *channel, XLogRecPtr commit_lsn);

/* Call in a transaction, having joined the ring. Ends the session if it has missed anything. */
extern void delivery_drain(DeliveryFilter is_wanted);

#endif
