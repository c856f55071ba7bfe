/* What the checks of Kafka share. */
#ifndef WALFERRY_DOCTOR_KAFKA_H
#define WALFERRY_DOCTOR_KAFKA_H

#include "doctor/checks.h"
#include "sink/kafka_client.h"

typedef struct Cluster {
    KafkaClient *client;
    const rd_kafka_metadata_t *metadata; /* of all the topics that this user may see */
    char *bootstrap;                     /* quoted for a shell */
    char *principal;                     /* likewise */
} Cluster;

bool check_topics(Examination *exam, const Cluster *cluster, Error *error) MUST_CHECK;
bool check_transactions(Examination *exam, const Cluster *cluster, Error *error) MUST_CHECK;

#endif
