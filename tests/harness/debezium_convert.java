// Has Kafka Connect's JsonConverter read each line of input and write it again.
// A line is base64, or "-" for null. The argument says whether there is a schema wrapper.

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;

class Convert {
    public static void main(String[] args) throws IOException {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", Boolean.parseBoolean(args[0])), false);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        StringBuilder output = new StringBuilder();
        for (String line; (line = input.readLine()) != null; ) {
            byte[] document = line.equals("-") ? null : Base64.getDecoder().decode(line);
            byte[] again = convert(converter, document);
            output.append(again == null ? "-" : Base64.getEncoder().encodeToString(again));
            output.append('\n');
        }
        System.out.print(output);
    }

    static byte[] convert(JsonConverter converter, byte[] document) {
        try {
            SchemaAndValue read = converter.toConnectData("topic", document);
            return converter.fromConnectData("topic", read.schema(), read.value());
        } catch (RuntimeException cause) {
            String text = new String(document, StandardCharsets.UTF_8);
            throw new IllegalArgumentException("cannot read " + text, cause);
        }
    }
}
