/*
 * Dates and times as ISO 8601 text, which PostgreSQL reads alike under every DateStyle and
 * IntervalStyle. Years before 1 take PostgreSQL's " BC", since it does not read ISO's negative
 * ones.
 *
 * Each function writes at `at` and returns the end. Nothing that they write needs escaping in JSON.
 */
#ifndef WALFERRY_FORMAT_TIME_TEXT_H
#define WALFERRY_FORMAT_TIME_TEXT_H

#include "event/value.h"

/* Enough for any one value. */
enum { TIME_ROOM = 80 };

uint8_t *put_date(uint8_t *at, int64_t days);
uint8_t *put_time(uint8_t *at, int64_t micros);
uint8_t *put_timetz(uint8_t *at, TimeTz timetz);
uint8_t *put_timestamp(uint8_t *at, int64_t micros);
uint8_t *put_timestamptz(uint8_t *at, int64_t micros);
uint8_t *put_interval(uint8_t *at, Interval interval);

/* A timestamptz that always has six decimals, so that the texts sort as the times do. */
uint8_t *put_sortable_timestamptz(uint8_t *at, int64_t micros);

/* These have ISO's own years: 1 BC is "0000", and 10000 is "+10000". `decimals` is up to six. */
uint8_t *put_iso_date(uint8_t *at, int64_t days);
uint8_t *put_iso_timestamptz(uint8_t *at, int64_t micros, int decimals);

#endif
