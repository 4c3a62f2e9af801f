"""kafka-python behind the line protocol that compat/support/workers.py describes."""

import signal
import sys
import threading

from kafka import KafkaConsumer, KafkaProducer


def produce(bootstrap: str, topic: str, _settings: dict[str, str]) -> None:
    producer = KafkaProducer(bootstrap_servers=bootstrap.split(","), acks="all")
    pairs = (line.split(b":", 1) for line in sys.stdin.buffer.read().splitlines())
    for send in [producer.send(topic, key=key, value=value) for key, value in pairs]:
        send.get()
    producer.close()


def consume(bootstrap: str, topic: str, settings: dict[str, str]) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap.split(","),
        group_id=settings["group.id"],
        session_timeout_ms=int(settings["session.timeout.ms"]),
        heartbeat_interval_ms=int(settings["heartbeat.interval.ms"]),
        auto_offset_reset="earliest",
    )
    while not stopping.is_set():
        for messages in consumer.poll(timeout_ms=500).values():
            for message in messages:
                value = "null" if message.value is None else message.value.decode()
                print(message.partition, message.offset, value, flush=True)
    consumer.close()


if __name__ == "__main__":
    mode, bootstrap, topic, *pairs = sys.argv[1:]
    settings = dict(pair.split("=", 1) for pair in pairs)
    {"produce": produce, "consume": consume}[mode](bootstrap, topic, settings)
