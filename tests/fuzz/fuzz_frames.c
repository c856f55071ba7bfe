/* A session's frames, through the decoder and every format. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool in_transaction = false;
    Source source = {.config = &(SourceConfig){.selection = selection_of_everything},
                     .plugin = &walferry_plugin,
                     .reports_ddl = true};
    Decoder *decoder =
        walferry_plugin.open_decoder(&source, NULL, checking_handler(&in_transaction));

    decode_parts(&walferry_plugin, decoder, &in_transaction, (Bytes){data, size});
    return 0;
}
