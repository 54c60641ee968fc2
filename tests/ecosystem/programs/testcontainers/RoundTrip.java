import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.testcontainers.kafka.KafkaContainer;
import org.testcontainers.utility.DockerImageName;

/**
 * Starts the image as Testcontainers starts Apache Kafka's, writes a record in a transaction, and
 * prints it as a group reads it. Then prints the topics as the container's own command lists them.
 *
 * <p>Usage: RoundTrip IMAGE
 */
public final class RoundTrip {
    public static void main(String[] args) throws Exception {
        var image = DockerImageName.parse(args[0]).asCompatibleSubstituteFor("apache/kafka");
        try (var kafka = new KafkaContainer(image)) {
            kafka.start();
            write(kafka.getBootstrapServers());
            read(kafka.getBootstrapServers());
            System.out.print(kafka.execInContainer("highwater", "topics", "list").getStdout());
        }
    }

    private static void write(String servers) {
        Map<String, Object> settings = Map.of("bootstrap.servers", servers, "transactional.id", "writer");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("greetings", "hello"));
            producer.commitTransaction();
        }
    }

    private static void read(String servers) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", servers,
            "group.id", "reader",
            "auto.offset.reset", "earliest",
            "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("greetings"));
            consumer.poll(Duration.ofSeconds(60)).forEach(record -> System.out.println(record.value()));
        }
    }
}
