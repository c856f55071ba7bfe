/* The effective settings. config/settings.c declares each one, with its type and default. */
#ifndef WALFERRY_CONFIG_CONFIG_H
#define WALFERRY_CONFIG_CONFIG_H

#include "base/clock.h"
#include "base/error.h"

typedef enum Transport { TRANSPORT_STREAM, TRANSPORT_SQL } Transport;
typedef enum PluginChoice { PLUGIN_WALFERRY, PLUGIN_PGOUTPUT } PluginChoice;
typedef enum Oversize { OVERSIZE_STOP, OVERSIZE_OMIT } Oversize;
typedef enum SnapshotMode { SNAPSHOT_INITIAL, SNAPSHOT_NEVER } SnapshotMode;
typedef enum RecordFormat { FORMAT_PROTOBUF, FORMAT_JSON, FORMAT_DEBEZIUM } RecordFormat;

/* A section whose keys are the user's, in the order in which they were first given. */
typedef struct Property {
    char *key;
    char *value;
} Property;

typedef struct Properties {
    Property *items;
    size_t count;
} Properties;

/* No string is NULL. Choices are stored as int, and hold the enum that is named beside them. */
typedef struct SourceConfig {
    char *dsn;
    char *password_file;
    char *password; /* what that file held; empty leaves it to the DSN and libpq */
    char *slot;
    int transport;     /* Transport */
    int plugin;        /* PluginChoice */
    char *publication; /* the slot's name unless it was set */
    char *tables;
    char *exclude_tables;
    char *exclude_columns;
    char *operations;
    char *origins;
    char *exclude_origins;
    char *message_prefixes;
    char *notify_channels;
    int64_t max_row_size;
    int oversize; /* Oversize */
    Millis timeout;
    Millis poll_interval;
    bool allow_synchronous;
    bool failover;
    bool refetch_unchanged;
    bool truncate_by_leaf; /* no setting: the format gives each partition a topic of its own */
} SourceConfig;

typedef struct SnapshotConfig {
    int mode; /* SnapshotMode */
    int64_t chunk_size;
    int64_t max_rate; /* bytes a second; 0 for no limit */
} SnapshotConfig;

typedef struct SinkConfig {
    char *brokers;
    bool to_stdout;
    char *state_file;
    int format; /* RecordFormat */
    bool schema_wrapper;
    char *topic_prefix; /* the slot's name unless it was set */
    int64_t partitions;
    int64_t replication_factor; /* 0 for the broker's default */
    bool transactions;
    Properties kafka;          /* [kafka]: librdkafka's properties */
    Properties topics;         /* [topics]: Kafka's settings for new topics */
    Properties routes;         /* [routes]: a topic, and the patterns of the tables that go to it */
    Properties notify_routes;  /* [notify_routes]: likewise for channels */
    Properties message_routes; /* [message_routes]: likewise for the prefixes of messages */
} SinkConfig;

typedef struct Config {
    SourceConfig source;
    SnapshotConfig snapshot;
    SinkConfig sink;
    Millis connect_timeout; /* service.connect_timeout; 0 for no limit */
    int64_t queue_size;     /* service.queue_size */
    char *http_listen;      /* empty for off */
    int log_format;         /* LogFormat */
    int log_level;          /* LogLevel */
    struct Origin *origins; /* where each value came from; see config/origin.h */
} Config;

#endif
