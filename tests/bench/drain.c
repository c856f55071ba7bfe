/*
 * The cheapest fair reader of a logical slot: drain DSN START_REPLICATION_COMMAND END_LSN FILE
 *
 * pg_recvlogical makes two system calls per message, which would count against every plugin
 * that sends many small ones. This buffers instead. It saves each message behind a four-byte
 * length, so that rows can be counted after the clock has stopped, and it confirms nothing, so
 * that one slot serves every run. The server must have wal_sender_timeout = 0.
 */
#include <libpq-fe.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* XLogData starts with its kind, two LSNs and a time; a keepalive with its kind and an LSN. */
enum { XLOG_DATA_HEADER = 25, KEEPALIVE_MINIMUM = 9 };

static _Noreturn void fail(const char *what, const char *detail)
{
    (void)fprintf(stderr, "drain: %s: %s\n", what, detail);
    exit(1);
}

static uint64_t read_big_endian(const char *bytes)
{
    uint64_t value = 0;

    for (int i = 0; i < 8; i++)
        value = value << 8 | (unsigned char)bytes[i];
    return value;
}

static void save(FILE *file, const char *payload, uint32_t length)
{
    if (fwrite(&length, sizeof length, 1, file) != 1 || fwrite(payload, 1, length, file) != length)
        fail("cannot save a message", "is the disk full?");
}

/* The server sends a keepalive as soon as it runs out of WAL, which is how the end shows. */
static void drain(PGconn *connection, uint64_t end_lsn, FILE *file)
{
    bool done = false;

    while (!done) {
        char *message = NULL;
        int length = PQgetCopyData(connection, &message, 0);

        if (length < 0)
            fail("the stream ended", PQresultErrorMessage(PQgetResult(connection)));
        if (message[0] == 'w' && length >= XLOG_DATA_HEADER)
            save(file, message + XLOG_DATA_HEADER, (uint32_t)(length - XLOG_DATA_HEADER));
        else if (message[0] == 'k' && length >= KEEPALIVE_MINIMUM)
            done = read_big_endian(message + 1) >= end_lsn;
        PQfreemem(message);
    }
}

int main(int argc, char **argv)
{
    static char buffer[1 << 20];

    if (argc != 5)
        fail("usage", "drain DSN COMMAND END_LSN FILE");

    FILE *file = fopen(argv[4], "wb");
    if (file == NULL || setvbuf(file, buffer, _IOFBF, sizeof buffer) != 0)
        fail("cannot open", argv[4]);

    PGconn *connection = PQconnectdb(argv[1]);
    PGresult *result = PQexec(connection, argv[2]);
    if (PQresultStatus(result) != PGRES_COPY_BOTH)
        fail("cannot stream", PQerrorMessage(connection));
    PQclear(result);

    drain(connection, strtoull(argv[3], NULL, 10), file);
    PQfinish(connection);
    if (fclose(file) != 0)
        fail("cannot write", argv[4]);
    return 0;
}
