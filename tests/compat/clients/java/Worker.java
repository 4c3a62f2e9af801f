import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java clients behind the line protocol that compat/support/workers.py describes. */
public final class Worker {
    private static volatile boolean stopping;

    private Worker() {}

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[1]);
        for (String setting : List.of(arguments).subList(3, arguments.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        switch (arguments[0]) {
            case "produce" -> produce(settings, arguments[2]);
            case "consume" -> consume(settings, arguments[2]);
            case "transact" -> transact(settings, arguments[2]);
            default -> throw new IllegalArgumentException("unknown mode " + arguments[0]);
        }
    }

    private static void produce(Properties settings, String topic) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            List<Future<RecordMetadata>> sends = new ArrayList<>();
            for (String line : input.lines().toList()) {
                String[] pair = line.split(":", 2);
                sends.add(producer.send(new ProducerRecord<>(topic, pair[0], pair[1])));
            }
            producer.flush();
            for (Future<RecordMetadata> send : sends) {
                send.get();
            }
        }
    }

    private static void transact(Properties settings, String topic) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                try {
                    switch (line) {
                        case "init" -> producer.initTransactions();
                        case "begin" -> producer.beginTransaction();
                        case "commit" -> producer.commitTransaction();
                        case "abort" -> producer.abortTransaction();
                        default -> producer.send(new ProducerRecord<>(topic, line.split(" ", 2)[1])).get();
                    }
                    System.out.println("ok");
                } catch (KafkaException | ExecutionException refusal) {
                    System.out.println("error " + refusal);
                }
            }
        }
    }

    private static void consume(Properties settings, String topic) throws InterruptedException {
        long stallAt = Long.parseLong(settings.getProperty("stall.at", "-1"));
        boolean manual = "false".equals(settings.getProperty("enable.auto.commit"));
        settings.put("auto.offset.reset", "earliest");
        finishBeforeExit();
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            if (!settings.containsKey("group.id")) {
                consumer.assign(List.of(new TopicPartition(topic, 0)));
            } else if (topic.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topic));
            } else {
                consumer.subscribe(List.of(topic));
            }
            while (!stopping) {
                for (ConsumerRecord<String, String> next : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(next.partition() + " " + next.offset() + " " + next.value());
                    if (next.offset() == stallAt) {
                        Thread.sleep(Long.MAX_VALUE);
                    }
                    if (manual) {
                        var partition = new TopicPartition(next.topic(), next.partition());
                        var resume = new OffsetAndMetadata(next.offset() + 1);
                        consumer.commitSync(Map.of(partition, resume));
                    }
                }
            }
        }
    }

    /** On SIGTERM, holds the JVM until this thread has left its group. */
    private static void finishBeforeExit() {
        Thread consuming = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            try {
                consuming.join();
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }));
    }
}
