/* Makes records of events: has each one routed and encoded, and hands the bytes to the sink. */
#ifndef WALFERRY_RECORD_WRITER_H
#define WALFERRY_RECORD_WRITER_H

#include "event/event.h"
#include "record/outbox.h"
#include "sink/sink.h"

typedef struct RecordWriter RecordWriter;

/* Opens the format that the settings name. The writer borrows all that it is given. */
RecordWriter *record_writer_open(const Config *config, Sink *sink, const char *database,
                                 TopicRegister topics, FieldStore fields, Error *error);
void record_writer_close(RecordWriter *writer);

/* Sends one event, whose identity is complete, and any tombstone that follows a delete. */
bool record_writer_send(RecordWriter *writer, const Event *event, Error *error) MUST_CHECK;

#endif
