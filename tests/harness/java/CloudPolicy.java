import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Refuses settings as Confluent Cloud does.
 *
 * <p>From Confluent's reference of topic settings and the manual of its Terraform provider: which
 * settings can be edited, and the most for delete.retention.ms. From the errors that users report:
 * the least for segment.bytes, and that a refusal is a policy violation. That a fixed setting may
 * be given its own value is a guess. The demand for three replicas cannot be met by one broker, and
 * is not imitated.
 *
 * <p>The words "strict" and "uncompacted" in a topic's name turn on rules of no particular service.
 */
public class CloudPolicy implements CreateTopicPolicy {
    private static final Set<String> EDITABLE =
            Set.of(
                    "cleanup.policy",
                    "delete.retention.ms",
                    "max.compaction.lag.ms",
                    "max.message.bytes",
                    "message.timestamp.type",
                    "min.compaction.lag.ms",
                    "min.insync.replicas",
                    "retention.bytes",
                    "retention.ms",
                    "segment.bytes",
                    "segment.ms");
    private static final Map<String, String> FIXED =
            Map.of("compression.type", "producer", "unclean.leader.election.enable", "false");

    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> settings = request.configs();
        String topic = request.topic();

        // The broker's own topics pass through the policy too.
        if (topic.equals("__transaction_state") || topic.equals("__consumer_offsets")) {
            return;
        }
        settings.forEach(
                (name, value) -> {
                    if (!EDITABLE.contains(name) && !value.equals(FIXED.get(name))) {
                        throw new PolicyViolationException(name + " cannot be edited");
                    }
                });
        if (Long.parseLong(settings.getOrDefault("segment.bytes", "52428800")) < 52428800) {
            throw new PolicyViolationException("segments must have at least 50 MB");
        }
        if (Long.parseLong(settings.getOrDefault("delete.retention.ms", "0")) > 60566400000L) {
            throw new PolicyViolationException("tombstones may be kept for 701 days at most");
        }
        if (topic.contains("strict")
                && (settings.containsKey("unclean.leader.election.enable")
                        || "-1".equals(settings.get("retention.ms")))) {
            throw new PolicyViolationException("a setting is not allowed");
        }
        if (topic.contains("uncompacted") && "compact".equals(settings.get("cleanup.policy"))) {
            throw new PolicyViolationException("compaction is not offered");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
