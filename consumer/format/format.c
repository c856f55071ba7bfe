#include "format/format.h"

const Format *format_in_use(const SinkConfig *config)
{
    static const Format *const formats[] = {[FORMAT_PROTOBUF] = &protobuf_format,
                                            [FORMAT_JSON] = &json_format,
                                            [FORMAT_DEBEZIUM] = &debezium_format};

    return config->to_stdout ? &json_format : formats[config->format];
}
