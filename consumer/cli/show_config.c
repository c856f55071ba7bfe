/* walferry config */
#include "cli/commands.h"
#include "cli/usage.h"
#include "config/print.h"

bool command_config(const Config *config, const Options *options, Error *error)
{
    Buffer text = {0};

    (void)options;
    config_print(config, &text);
    return usage_show(&text, error);
}
