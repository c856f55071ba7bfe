/* A notification as it is in WAL, where any role can put any bytes. */
#include "fuzz.h"
#include "notification.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    WalNotification notification;
    char *copy;

    if (notification_read((const char *)data, size, &notification) != NULL)
        return 0;
    assert(notification.channel[0] != '\0');
    assert(strlen(notification.channel) <= NOTIFICATION_MAX_CHANNEL);
    assert(notification_size(&notification) == size);
    copy = xcalloc(size, 1);
    notification_write(&notification, copy);
    assert(memcmp(copy, data, size) == 0);
    free(copy);
    return 0;
}
