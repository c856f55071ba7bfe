/* Holds what doctor/kafka.c has learnt of the cluster, for the checks of doctor/topics.c. */
#ifndef WALFERRY_DOCTOR_CLUSTER_H
#define WALFERRY_DOCTOR_CLUSTER_H

#include "doctor/examination.h"
#include "kafka/admin.h"

typedef struct Cluster {
    KafkaClient *client;
    const rd_kafka_metadata_t *metadata; /* of all the topics that this user may see */
    BrokerSettings broker;
    char *bootstrap; /* quoted for a shell */
    char *principal; /* quoted for a shell */
} Cluster;

/* This also sets the examination's `state_readable`. */
bool check_topics(Examination *exam, const Cluster *cluster, Error *error);

#endif
