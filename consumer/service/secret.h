/* Gives the present value of a secret that comes from a file or a command. Any thread may ask. */
#ifndef WALFERRY_SERVICE_SECRET_H
#define WALFERRY_SERVICE_SECRET_H

#include "config/secrets.h"
#include "service/command.h"

/*
 * Returns the secret, for free(). `refused`, unless it is NULL, is a value that a server has just
 * refused, so that a command which gave it is run again at once. An error is transient or
 * ERROR_STOPPED. It names the setting, and quotes nothing of the secret.
 */
char *secret_obtain(const Secret *secret, const char *refused, Patience patience, Error *error);

/* Warns of trouble that the caller works around, but not of the same setting again too soon. */
void secret_warn(const Secret *secret, const Error *trouble, const char *meanwhile);

#endif
