import java.util.Set;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.server.config.DynamicBrokerConfig;

/** Prints each of Kafka's settings as its owner, its name, its type and its default. */
public class ListSettings {
  public static void main(String[] arguments) {
    print("broker", kafka.server.KafkaConfig.configDef(), DynamicBrokerConfig.ALL_DYNAMIC_CONFIGS);
    print("client", AdminClientConfig.configDef(), Set.of());
    print("client", ConsumerConfig.configDef(), Set.of());
    print("client", ProducerConfig.configDef(), Set.of());
  }

  static void print(String owner, ConfigDef settings, Set<String> live) {
    for (ConfigDef.ConfigKey key : settings.configKeys().values()) {
      String value = key.hasDefault() ? ConfigDef.convertToString(key.defaultValue, key.type) : null;
      String kind = live.contains(key.name) ? "live" : owner;
      System.out.println(String.join("\t", kind, key.name, key.type.name(), value == null ? "" : value));
    }
  }
}
