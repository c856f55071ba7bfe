/* Members of objects whose names are constants, for the JSON formats. */
#ifndef WALFERRY_FORMAT_JSON_MEMBER_H
#define WALFERRY_FORMAT_JSON_MEMBER_H

#include "base/json_text.h"

/* Starts any member of an object but its first. */
#define MEMBER(name) ",\"" name "\":"

static inline void add_name(Buffer *out, const char *member, const char *name)
{
    buffer_add_text(out, member);
    json_add_name(out, bytes_of(name));
}

#endif
