package relay;

import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.config.TopicConfig;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.KafkaTemplate;

/** Declares the topic "output", and copies "input" to it. Its settings are Spring Boot's. */
@SpringBootApplication
public class Relay {
    private final KafkaTemplate<String, String> template;

    public Relay(KafkaTemplate<String, String> template) {
        this.template = template;
    }

    public static void main(String[] args) {
        SpringApplication.run(Relay.class, args);
    }

    @Bean
    static NewTopic output() {
        return TopicBuilder.name("output")
            .partitions(3)
            .replicas(3)
            .config(TopicConfig.COMPRESSION_TYPE_CONFIG, "zstd")
            .build();
    }

    @KafkaListener(id = "relay", topics = "input")
    public void copy(ConsumerRecord<String, String> record) {
        template.send("output", record.partition(), record.key(), record.value());
    }
}
