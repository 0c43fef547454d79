import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.ListenerExecutionFailedException;

/** Has Spring Kafka's recoverer give up on the offsets 40 to 42 of `orders`. The argument is the brokers. */
final class Recover {
    private Recover() {}

    public static void main(String[] arguments) {
        var producers = new DefaultKafkaProducerFactory<String, String>(
                Map.of("bootstrap.servers", arguments[0]), new StringSerializer(), new StringSerializer());
        var recoverer = new DeadLetterPublishingRecoverer(new KafkaTemplate<>(producers));
        for (long offset = 40; offset <= 42; offset++) {
            var headers = new RecordHeaders().add("tenant", "acme".getBytes(StandardCharsets.UTF_8));
            var record = new ConsumerRecord<>("orders", 0, offset, 1_700_000_000_000L, TimestampType.CREATE_TIME,
                    -1, -1, "ada", "order-" + offset, headers, Optional.empty());
            var cause = new IllegalStateException("the card has expired");
            recoverer.accept(record, new ListenerExecutionFailedException("Listener failed", "billing", cause));
        }
        producers.destroy();
    }
}
