/* The two halves of record_read(). Each expects a record that has been emptied. */
#ifndef WALFERRY_FORMAT_RECORD_PARSERS_H
#define WALFERRY_FORMAT_RECORD_PARSERS_H

#include "format/record.h"

RecordStatus record_parse_protobuf(ParsedRecord *record, Bytes value);
RecordStatus record_parse_json(ParsedRecord *record, Bytes value);

#endif
