import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client's part in the failover benchmark, as ../stream.py describes. */
public final class Stream {
    private final String bootstrap;
    private final String topic;
    private final Duration interval;
    private volatile boolean stopping;

    private Stream(String[] words) {
        bootstrap = words[0];
        topic = words[1];
        interval = Duration.ofMillis(Long.parseLong(words[2]));
    }

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in));
        Stream stream = null;
        for (String line; (line = input.readLine()) != null; ) {
            if (stream != null) {
                stream.stopping = true;
            }
            if (!line.isEmpty()) {
                stream = new Stream(line.split(" "));
                new Thread(stream::write).start();
                new Thread(stream::read).start();
            }
        }
        System.exit(0);
    }

    private void write() {
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(Map.of("bootstrap.servers", bootstrap), bytes, bytes);
        while (!stopping) {
            var sent = now();
            producer.send(new ProducerRecord<>(topic, 0, null, new byte[100]), (stored, error) ->
                tell(error == null ? "producer " + sent + " " + now() : "failed " + error));
            LockSupport.parkNanos(interval.toNanos());
        }
        producer.close(Duration.ZERO);
    }

    private void read() {
        var bytes = new ByteArrayDeserializer();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", bootstrap, "group.id", topic + "-java");
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(topic));
            while (!stopping) {
                if (!consumer.poll(Duration.ofMillis(100)).isEmpty()) {
                    var now = now();
                    tell("consumer " + now + " " + now);
                }
            }
        }
    }

    private void tell(String text) {
        System.out.println(topic + " " + text);
    }

    private static double now() {
        var now = Instant.now();
        return now.getEpochSecond() + now.getNano() / 1e9;
    }
}
