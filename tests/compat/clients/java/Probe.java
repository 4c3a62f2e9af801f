import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes to partition 0 at a steady pace: Probe TOPIC KEY=VALUE... For each line on standard input
 * it prints when the first write begun after that line was acknowledged. A failed write ends it.
 */
public final class Probe {
    private static final long PACE_MS = 5;
    private static final long NOT_ASKED = Long.MAX_VALUE;
    private static final AtomicLong ASKED_AT = new AtomicLong(NOT_ASKED);

    private Probe() {}

    public static void main(String[] arguments) throws InterruptedException {
        var settings = new Properties();
        for (int i = 1; i < arguments.length; i++) {
            String[] pair = arguments[i].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        var questions = new Thread(Probe::readQuestions);
        questions.start();
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            while (questions.isAlive()) {
                long begun = System.nanoTime();
                var record = new ProducerRecord<byte[], byte[]>(arguments[0], 0, null, new byte[100]);
                producer.send(record, (metadata, failure) -> answer(begun, failure));
                Thread.sleep(PACE_MS);
            }
        }
    }

    private static void readQuestions() {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            while (input.readLine() != null) {
                ASKED_AT.set(System.nanoTime());
            }
        } catch (IOException failure) {
            failure.printStackTrace();
        }
    }

    private static void answer(long begun, Exception failure) {
        if (failure != null) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        long asked = ASKED_AT.get();
        if (begun > asked && ASKED_AT.compareAndSet(asked, NOT_ASKED)) {
            System.out.println("{\"unix_seconds\": " + System.currentTimeMillis() / 1e3 + "}");
        }
    }
}
