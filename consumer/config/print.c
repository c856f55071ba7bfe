#include "config/print.h"

#include <ctype.h>

#include "config/assign.h"
#include "config/dsn.h"
#include "config/kafka_properties.h"
#include "config/settings.h"

enum { ORIGIN_COLUMN = 52 };

static void add_with_controls_escaped(Buffer *out, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c != '\0'; c++) {
        if (iscntrl(*c))
            buffer_printf(out, "\\x%02x", *c);
        else
            buffer_add_char(out, (char)*c);
    }
}

static void print_line(const Config *config, const char *section, const char *key,
                       const char *value, Buffer *out)
{
    size_t start = out->size;

    buffer_printf(out, "%s.%s = ", section, key);
    add_with_controls_escaped(out, value);
    while (out->size - start < ORIGIN_COLUMN)
        buffer_add_char(out, ' ');
    buffer_add_text(out, "  # ");
    add_with_controls_escaped(out, origin_of(config, section, key).text);
    buffer_add_char(out, '\n');
}

static void print_token(const Config *config, Buffer *out)
{
    const KafkaLoginConfig *login = &config->sink.kafka_login;

    if (login->token.command != NULL)
        print_line(config, "kafka", KAFKA_TOKEN_COMMAND, MASKED, out);
    if (login->token.file != NULL)
        print_line(config, "kafka", KAFKA_TOKEN_FILE, login->token.file, out);
    if (login->extensions != NULL && *login->extensions != '\0')
        print_line(config, "kafka", KAFKA_EXTENSIONS, login->extensions, out);
}

void config_print(const Config *config, Buffer *out)
{
    Buffer value = {0};

    for (const Setting *setting = settings; setting->name != NULL; setting++) {
        buffer_reset(&value);
        setting_print(setting, config, &value);
        print_line(config, setting->section, setting->name, buffer_text(&value), out);
    }
    buffer_free(&value);
    for (const OpenSection *section = open_sections; section->name != NULL; section++) {
        const Properties *properties = open_section_properties(section, config);

        for (size_t i = 0; i < properties->count; i++) {
            const Property *property = &properties->items[i];
            bool secret = section->is_secret != NULL && section->is_secret(property->key);

            print_line(config, section->name, property->key, secret ? MASKED : property->value,
                       out);
        }
        if (properties == &config->sink.kafka)
            print_token(config, out);
    }
}
