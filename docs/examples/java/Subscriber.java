// Prints the events of a walferry topic, from its beginning. See docs/guides/subscribing.md.

import com.google.protobuf.ByteString;
import com.google.protobuf.TextFormat;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import walferry.v1.Column;
import walferry.v1.Event;
import walferry.v1.Key;
import walferry.v1.LargeRecord;
import walferry.v1.Op;
import walferry.v1.Value;

public class Subscriber {
  static final Duration TIMEOUT = Duration.ofMinutes(1);

  static KafkaConsumer<byte[], byte[]> connect(String brokers) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", brokers,
            // Without this you would also see what a killed daemon wrote and never committed.
            "isolation.level", "read_committed",
            // Offsets that retention has removed are a gap: fail rather than skip.
            "auto.offset.reset", "none",
            "allow.auto.create.topics", false);
    return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  /** Fetches the value of a record that was too big for its topic. */
  static ByteString joinPieces(String brokers, LargeRecord large) throws IOException {
    String pieces = "the pieces at " + large.getTopic() + " offset " + large.getOffset();
    ByteString value = ByteString.EMPTY;
    try (var consumer = connect(brokers)) {
      var partition = new TopicPartition(large.getTopic(), 0);
      consumer.assign(List.of(partition));
      consumer.seek(partition, large.getOffset());
      long deadline = System.nanoTime() + TIMEOUT.toNanos();
      for (int left = large.getPieces(); left > 0; ) {
        if (System.nanoTime() - deadline > 0) throw new IOException(pieces + " did not arrive");
        for (var record : consumer.poll(TIMEOUT)) {
          if (left-- > 0) value = value.concat(Event.parseFrom(record.value()).getPiece().getData());
        }
      }
    }
    var checksum = new CRC32();
    checksum.update(value.toByteArray());
    if (value.size() != large.getSize() || (int) checksum.getValue() != large.getCrc32()) {
      throw new IOException(pieces + " are damaged");
    }
    return value;
  }

  static String describe(Value value) {
    return switch (value.getKindCase()) {
      // Only the first is NULL. An unchanged column keeps its value, and an omitted one is unknown.
      case NULL, UNCHANGED, OMITTED -> value.getKindCase().name();
      case INTEGER -> Long.toString(value.getInteger());
      case NUMERIC -> value.getNumeric();
      case TEXT -> "'" + value.getText() + "'";
      default -> "(" + TextFormat.shortDebugString(value) + ")";
    };
  }

  static String describe(Event event) {
    var words = new StringJoiner(" ");
    words.add(event.getOp().name().substring("OP_".length()).toLowerCase(Locale.ROOT));
    if (event.hasNotification()) {
      var note = event.getNotification();
      words.add(note.getChannel()).add(describe(note.getPayload()));
    } else if (!event.getTable().isEmpty()) {
      words.add(event.getSchema() + "." + event.getTable());
    }
    var columns = event.getOp() == Op.OP_DELETE ? event.getBeforeList() : event.getAfterList();
    for (Column column : columns) words.add(column.getName() + "=" + describe(column.getValue()));
    return words.toString();
  }

  /**
   * Takes a record with no value for a delete, of which compaction leaves no more. That is right in
   * a topic of one table. A key names no table, so skip it if tables share the topic.
   */
  static String describeTombstone(String topic, Key key) {
    var values = new StringJoiner(", ", "(", ")");
    for (Value value : key.getValuesList()) values.add(describe(value));
    String leaf = key.getLeaf() != 0 ? " leaf=" + Integer.toUnsignedString(key.getLeaf()) : "";
    return "delete from " + topic + " key=" + values + leaf;
  }

  public static void main(String[] args) throws IOException {
    if (args.length != 2) throw new IllegalArgumentException("usage: Subscriber BROKERS TOPIC");
    String brokers = args[0];
    String topic = args[1];
    try (var consumer = connect(brokers)) {
      var partitions =
          consumer.partitionsFor(topic).stream()
              .map(found -> new TopicPartition(topic, found.partition()))
              .toList();
      if (partitions.isEmpty()) throw new IOException("there is no topic " + topic);
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      while (true) {
        for (var record : consumer.poll(TIMEOUT)) {
          if (record.value() == null) {
            System.out.println(describeTombstone(topic, Key.parseFrom(record.key())));
            continue;
          }
          Event event = Event.parseFrom(record.value());
          if (event.getOp() == Op.OP_LARGE) {
            event = Event.parseFrom(joinPieces(brokers, event.getLarge()));
          }
          if (event.getOp() == Op.UNRECOGNIZED) continue; // later releases add kinds
          System.out.println(describe(event));
        }
      }
    }
  }
}
