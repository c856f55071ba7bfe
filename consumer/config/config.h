/* The effective settings. config/settings.c declares each one, with its type and default. */
#ifndef WALFERRY_CONFIG_CONFIG_H
#define WALFERRY_CONFIG_CONFIG_H

#include "base/clock.h"
#include "base/error.h"
#include "event/selection.h"

typedef enum TransportChoice { TRANSPORT_STREAM, TRANSPORT_SQL } TransportChoice;
typedef enum PluginChoice { PLUGIN_WALFERRY, PLUGIN_PGOUTPUT } PluginChoice;
typedef enum Oversize { OVERSIZE_STOP, OVERSIZE_OMIT } Oversize;
typedef enum OnDrop { ON_DROP_KEEP, ON_DROP_TRUNCATE } OnDrop;
typedef enum SnapshotMode { SNAPSHOT_INITIAL, SNAPSHOT_NEVER } SnapshotMode;
typedef enum FlatDeletes { FLAT_DELETES_TOMBSTONE, FLAT_DELETES_MARK } FlatDeletes;
typedef enum DecimalMode { DECIMALS_PRECISE, DECIMALS_DOUBLE, DECIMALS_STRING } DecimalMode;
typedef enum TimeMode {
    TIMES_ADAPTIVE,
    TIMES_ADAPTIVE_MICROS,
    TIMES_CONNECT,
    TIMES_ISO_STRING,
    TIMES_MICROS,
    TIMES_NANOS
} TimeMode;
typedef enum Converter { CONVERTER_JSON, CONVERTER_BARE } Converter;
typedef enum Delivery { DELIVERY_EXACTLY_ONCE, DELIVERY_AT_LEAST_ONCE } Delivery;
typedef enum OnLoss { ON_LOSS_WARN, ON_LOSS_STOP } OnLoss;
typedef enum NameMode { NAMES_AVRO, NAMES_AVRO_UNICODE, NAMES_NONE } NameMode;
typedef enum OnUpdate { ON_UPDATE_WARN, ON_UPDATE_STOP } OnUpdate;

/* Properties hold a section whose keys the user chooses, in the order of their first mention. */
typedef struct Property {
    char *key;
    char *value;
} Property;

typedef struct Properties {
    Property *items;
    size_t count;
} Properties;

/* Returns the key's value, or NULL if it is not set. */
const char *properties_find(const Properties *properties, const char *key);

/* This names the file or the command that gives a secret. All zeroes means that none does. */
typedef struct Secret {
    char *name;    /* In a list, this is the setting or property that takes the value. */
    char *setting; /* for messages, such as "source.password_file" */
    char *file;    /* Exactly one of these two is not NULL. */
    char *command;
    Millis timeout; /* of the command */
} Secret;

typedef struct Secrets {
    Secret *items;
    size_t count;
} Secrets;

/* How to reach PostgreSQL. A connection sees no other settings than these. */
typedef struct ConnectionConfig {
    char *dsn;
    char *password_file;
    char *password_command;
    Secret password; /* This is one of those two. If it is unset, the DSN and libpq supply one. */
    Millis timeout;
    Millis give_up_at; /* This is no setting. Unless it is 0, no wait goes on past this time. */

    /* This is no setting either. It means that the DSN gives a login, and no server. */
    bool is_login_only;
} ConnectionConfig;

/* No string is NULL. Choices are stored as int, and hold the enum that is named beside them. */
typedef struct SourceConfig {
    ConnectionConfig connection;
    Selection selection;
    char *slot;
    int transport;           /* TransportChoice */
    int plugin;              /* PluginChoice */
    char *publication;       /* the slot's name unless it was set */
    bool publication_is_set; /* This is no setting. Our plugin honours only one that was set. */
    int64_t max_row_size;
    int oversize; /* Oversize */
    Millis poll_interval;
    bool allow_synchronous;
    bool failover;
    bool refetch_unchanged;
    int on_drop; /* OnDrop */
} SourceConfig;

typedef struct SnapshotConfig {
    int mode; /* SnapshotMode */
    int64_t workers;
    ConnectionConfig login; /* Its DSN is empty if copies log in as the source does. */
    int64_t chunk_size;
    int64_t max_rate; /* bytes a second; 0 for no limit */
    int64_t heal_limit;
    bool heal_limit_is_set; /* This is no setting. The default does not hold for every pipeline. */
} SnapshotConfig;

typedef struct MaskConfig {
    char *hash;
    char *redact;
    char *null;
    char *redaction;
    char *key_file;
    char *key; /* What that file held. It is empty if there is none. */
} MaskConfig;

typedef enum Placement { PLACE_HEADER, PLACE_ENVELOPE, PLACE_PARTITION } Placement;

/* One item of outbox.fields. */
typedef struct OutboxField {
    char *column;
    Placement placement;
    char *alias;
} OutboxField;

typedef struct OutboxConfig {
    char *tables;
    char *topic;
    char *route_column;
    char *key_column; /* empty for none, as time_column may be */
    char *payload_column;
    char *id_column;
    char *time_column;
    char *fields;
    int key_format;   /* Converter */
    int value_format; /* Converter */
    bool expand_json;
    bool tombstones;
    int on_update; /* OnUpdate */
    int64_t max_topics;

    OutboxField *placed; /* This is no setting. It is `fields`, taken apart. */
    size_t placed_count;
} OutboxConfig;

/* How to log in to an HTTP server, and whom to trust. What is not in use is empty. */
typedef struct HttpAccess {
    char *user;
    char *password;
    char *token;
    char *ca_file;
    char *certificate_file;
    char *key_file;
    char *key_password;
    Secrets files; /* those of the three secrets above that are to be read again */
} HttpAccess;

typedef struct RegistryConfig {
    char *url; /* a list with commas; empty if there is no registry */
    HttpAccess access;
    char *password_file;
    char *token_file;
    char *key_password_file;
    char *headers;
    Millis timeout;
} RegistryConfig;

/* These are the parts of [kafka] that are ours, and which librdkafka is not given as properties. */
typedef struct KafkaLoginConfig {
    Secrets files; /* The properties have what these held when the settings were read. */
    Secret token;
    char *extensions; /* NULL unless there is a token */
} KafkaLoginConfig;

typedef struct SinkConfig {
    char *brokers;
    bool to_stdout;
    char *state_file;
    char *id_prefix;
    int delivery; /* Delivery */
    int format;   /* an index into `formats` of format/format.h */
    bool schema_wrapper;
    int decimals;     /* DecimalMode */
    int times;        /* TimeMode */
    int schema_names; /* NameMode */
    int field_names;  /* NameMode */
    int on_loss;      /* OnLoss */
    bool leaves_under_root;
    bool flatten;
    int flat_deletes; /* FlatDeletes */
    char *flat_fields;
    bool tombstones;
    Millis heartbeat; /* 0 for none */
    char *bare_channels;
    char *bare_prefixes;
    char *spread_channels;
    char *spread_prefixes;
    char *topic_template;
    char *topic_prefix; /* the slot's name unless it was set */
    int64_t partitions;
    int64_t replication_factor; /* 0 for the broker's default */
    bool transactions;
    bool schema_changes;
    Properties kafka;          /* [kafka]: librdkafka's properties */
    Properties topics;         /* [topics]: Kafka's settings for new topics */
    Properties routes;         /* [routes]: a topic, and the patterns of the tables that go to it */
    Properties notify_routes;  /* [notify_routes]: likewise for channels */
    Properties message_routes; /* [message_routes]: likewise for the prefixes of messages */
    Properties keys;           /* [keys]: a pattern of tables, and the columns of their key */
    KafkaLoginConfig kafka_login;
    OutboxConfig outbox;
    RegistryConfig registry;
} SinkConfig;

/* Returns whether subscribers see Kafka's records before the commit that covers them. */
static inline bool is_at_least_once(const SinkConfig *config)
{
    return config->delivery == DELIVERY_AT_LEAST_ONCE && !config->to_stdout;
}

/* This is what the other settings need to know of a choice of sink.format. */
typedef struct FormatTraits {
    bool can_be_flat;
    bool has_connect_types; /* It follows Kafka Connect's, so it has value modes. */
    bool has_wrapper;       /* sink.schema_wrapper applies. */
    bool has_schemas;       /* Each table has one, which a registry can hold. */
    bool is_avro;           /* It cannot be read without a registry, and adjusts names. */
} FormatTraits;

/* These are in the order of the choices of sink.format. */
extern const FormatTraits format_traits[];

typedef struct Config {
    SourceConfig source;
    SnapshotConfig snapshot;
    SinkConfig sink;
    MaskConfig mask;
    Millis connect_timeout; /* service.connect_timeout; 0 for no limit */
    Millis command_timeout; /* service.command_timeout */
    int64_t queue_size;     /* service.queue_size */
    char *http_listen;      /* empty for off */
    int log_format;         /* LogFormat */
    int log_level;          /* LogLevel */
    struct Origin *origins; /* where each value came from; see config/assign.h */

    /* A setting that has no effect, or not quite its literal one, has a warning here. */
    Properties warnings;
} Config;

#endif
