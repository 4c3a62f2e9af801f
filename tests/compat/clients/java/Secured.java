import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs a job for each line of input, whose words are set apart by tabs: the round trip that
 * compat/security/support/clients.py describes, or one of Kafka's tools by its class. It answers
 * with "ok" or "failed", and with what the job printed, in Base64.
 */
public final class Secured {
    /** Unwinds a tool that would end the JVM. An Error gets past the tool's own handlers. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private static Integer status;

    private Secured() {}

    public static void main(String[] arguments) throws Exception {
        Exit.setExitProcedure((code, message) -> {
            status = status == null ? code : status;
            throw new Exited();
        });
        PrintStream answers = System.out;
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            printed.reset();
            String outcome = succeeds(List.of(line.split("\t"))) ? "ok " : "failed ";
            answers.println(outcome + Base64.getEncoder().encodeToString(printed.toByteArray()));
        }
    }

    private static boolean succeeds(List<String> words) throws Exception {
        List<String> rest = words.subList(1, words.size());
        status = null;
        try {
            if (words.get(0).equals("round-trip")) {
                roundTrip(rest);
            } else {
                Object arguments = rest.toArray(String[]::new);
                Class.forName(words.get(0)).getMethod("main", String[].class).invoke(null, arguments);
            }
            return true;
        } catch (InvocationTargetException | ExecutionException | RuntimeException failure) {
            if (status == null) {
                failure.printStackTrace(System.out);
            }
            return status != null && status == 0;
        }
    }

    private static void roundTrip(List<String> words) throws ExecutionException, InterruptedException {
        String topic = words.get(0);
        int wanted = Integer.parseInt(words.get(2));
        Properties settings = new Properties();
        for (String setting : words.subList(3, words.size())) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        settings.put("group.id", words.get(1));
        settings.put("auto.offset.reset", "earliest");
        settings.put("fetch.max.wait.ms", "50");
        var writer = new StringSerializer();
        var reader = new StringDeserializer();
        try (var producer = new KafkaProducer<>(settings, writer, writer);
                var consumer = new KafkaConsumer<>(settings, reader, reader)) {
            consumer.subscribe(List.of(topic));
            long deadline = System.nanoTime() + Duration.ofSeconds(80).toNanos();
            int sent = 0;
            int read = 0;
            while (read < sent || sent < 3
                    || Math.min(renewals(producer.metrics()), renewals(consumer.metrics())) < wanted) {
                if (System.nanoTime() > deadline) {
                    throw new IllegalStateException("gave up after reading " + read + " of " + sent);
                }
                if (read == sent) {
                    Thread.sleep(wanted > 0 ? 20 : 0);
                    producer.send(new ProducerRecord<>(topic, Integer.toString(sent++))).get();
                }
                for (ConsumerRecord<String, String> next : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(next.value());
                    read++;
                }
            }
        }
    }

    private static double renewals(Map<MetricName, ? extends Metric> metrics) {
        return metrics.values().stream()
                .filter(metric -> metric.metricName().name().equals("successful-reauthentication-total"))
                .mapToDouble(metric -> (Double) metric.metricValue())
                .sum();
    }
}
