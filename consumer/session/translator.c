#include "session/translator.h"

#include "observe/log.h"
#include "service/signals.h"

#define RETRY_PAUSE SECONDS(1)

static bool attempt(Translator *translator, const char *topic, Bytes *key, Bytes *value,
                    Error *error)
{
    Encoder *encoder = &translator->encoder;

    if (encoder->config == NULL) {
        session_open(&translator->session, translator->config);
        *encoder = (Encoder){.config = &translator->config->sink,
                             .database = "",
                             .fields = session_field_store(&translator->session)};
        if (!encoder_open(encoder, error))
            return false;
    }
    return encoder->format->translate(encoder, topic, key, value, error);
}

bool translator_apply(Translator *translator, const char *topic, Bytes *key, Bytes *value,
                      Error *error)
{
    Bytes given[] = {*key, *value};

    if (format_in_use(&translator->config->sink)->translate == NULL)
        return true;
    for (bool has_warned = false; !attempt(translator, topic, key, value, error);
         has_warned = true) {
        translator_close(translator);
        *key = given[0];
        *value = given[1];
        if (!translator->outlasts_outages || !error_is_transient(error))
            return false;
        if (!has_warned)
            log_warning("%s; retrying", error->message);
        if (!pause_for(RETRY_PAUSE, error))
            return false;
    }
    return true;
}

void translator_close(Translator *translator)
{
    if (translator->encoder.config == NULL)
        return;
    encoder_close(&translator->encoder);
    session_close(&translator->session);
    translator->encoder = (Encoder){0};
}
