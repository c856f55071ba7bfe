/* The fields of event.proto that are written by hand, apart from those of Value in wire.h. */
#ifndef WALFERRY_FORMAT_FIELD_NUMBERS_H
#define WALFERRY_FORMAT_FIELD_NUMBERS_H

/* ReservedKey has the same fields as far as EVENT_PART. */
enum {
    EVENT_OP = 1,
    EVENT_SCHEMA = 2,
    EVENT_TABLE = 3,
    EVENT_LEAF_SCHEMA = 4,
    EVENT_LEAF_TABLE = 5,
    EVENT_EPOCH = 6,
    EVENT_COMMIT_LSN = 7,
    EVENT_ORDINAL = 8,
    EVENT_PART = 9,
    EVENT_XID = 10,
    EVENT_COMMIT_TIME = 11,
    EVENT_ORIGIN = 12,
    EVENT_KEY = 13,
    EVENT_BEFORE = 14,
    EVENT_AFTER = 15,
    EVENT_OLD_KEY = 16,
    EVENT_NEW_KEY = 17,
    EVENT_KEYLESS = 18,
    EVENT_NOTIFICATION = 19,
    EVENT_LARGE = 23,
    EVENT_KEY_LEAF = 25
};
enum { COLUMN_NAME = 1, COLUMN_VALUE = 2 };
enum { KEY_VALUES = 1, KEY_RESERVED = 2, KEY_LEAF = 3 };

#endif
