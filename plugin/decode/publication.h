/*
 * publication.h
 *		What the publication that the options name lets through of a table.
 */
#ifndef WALFERRY_PUBLICATION_H
#define WALFERRY_PUBLICATION_H

#include "nodes/bitmapset.h"
#include "utils/relcache.h"

#include "decode/options.h"

typedef struct Published
{
	bool operations[OPERATION_COUNT];

	/* The attnums, in the relation itself, of the columns that are held back. */
	Bitmapset *withheld;
} Published;

/*
 * Returns whether the relation is published as of the change that is being decoded. `ancestors` are
 * those of a partition. With no publication, all of every relation is published. This leaks into
 * the current memory context.
 */
extern bool publication_read(const Options *options, Relation relation, const List *ancestors,
							 Published *published);

#endif
