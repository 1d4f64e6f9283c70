import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads envelopes whose decimals are numbers, and writes each as Kafka Connect does by default. */
public class WriteConnect {
  public static void main(String[] arguments) throws Exception {
    var converter = new JsonConverter();
    converter.configure(Map.of("replace.null.with.default", "false"), false);
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = lines.readLine()) != null; ) {
      var record = converter.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
      System.out.write(converter.fromConnectData("topic", record.schema(), record.value()));
      System.out.println();
    }
  }
}
