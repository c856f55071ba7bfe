#include "doctor/kafka.h"

#include <stdlib.h>

static char *shell_word(const char *start, const char *text)
{
    Buffer word = {0};

    buffer_printf(&word, "'%s", start);
    for (; *text != '\0'; text++) {
        if (*text == '\'')
            buffer_add_text(&word, "'\\'");
        buffer_add_char(&word, *text);
    }
    buffer_add_char(&word, '\'');
    return buffer_take_text(&word);
}

/* Only the broker knows whom a certificate, a ticket or a token stands for. */
static const char *guess_user(const Properties *kafka)
{
    const char *user = "ANONYMOUS";

    for (size_t i = 0; i < kafka->count; i++) {
        const Property *property = &kafka->items[i];

        if (strcmp(property->key, "sasl.username") == 0)
            return property->value;
        if (strcmp(property->key, "security.protocol") == 0 &&
            strcasecmp(property->value, "plaintext") != 0)
            user = "<your principal>";
    }
    return user;
}

bool check_kafka(Examination *exam, Error *error)
{
    const SinkConfig *config = &exam->config->sink;
    Cluster cluster = {0};
    bool ok;

    exam->state_readable = config->to_stdout;
    if (config->to_stdout)
        return true;
    cluster.client = kafka_open_reader(config, error);
    if (cluster.client != NULL)
        cluster.metadata = kafka_metadata(cluster.client, NULL, error);
    if (cluster.metadata == NULL) {
        (void)findings_add_error(exam->findings, "kafka-unreachable", SEVERITY_ERROR, error);
        kafka_close(cluster.client);
        return true;
    }
    cluster.bootstrap = shell_word("", config->brokers);
    cluster.principal = shell_word("User:", guess_user(&config->kafka));
    ok = check_topics(exam, &cluster, error) && check_transactions(exam, &cluster, error);
    free(cluster.bootstrap);
    free(cluster.principal);
    rd_kafka_metadata_destroy(cluster.metadata);
    kafka_close(cluster.client);
    return ok;
}
