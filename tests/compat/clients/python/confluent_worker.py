"""confluent-kafka behind the line protocol that compat/support/workers.py describes."""

import signal
import sys
import threading

from confluent_kafka import Consumer, KafkaException, Producer


def produce(settings: dict[str, str], topic: str) -> None:
    outcomes = []
    producer = Producer(settings)
    for line in sys.stdin.read().splitlines():
        key, _, value = line.partition(":")
        producer.produce(topic, value, key, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush()
    sys.exit(next((str(error) for error in outcomes if error), 0))


def transact(settings: dict[str, str], topic: str) -> None:
    producer = Producer(settings)
    # Otherwise the first record waits for a scan that comes once a second.
    producer.list_topics(topic)

    def send(value: str) -> None:
        outcomes = []
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
        producer.flush()
        if outcomes[0]:
            raise KafkaException(outcomes[0])

    actions = {
        "init": producer.init_transactions,
        "begin": producer.begin_transaction,
        "send": send,
        "commit": producer.commit_transaction,
        "abort": producer.abort_transaction,
    }
    for line in sys.stdin:
        action, *value = line.strip().split(" ", 1)
        try:
            actions[action](*value)
            print("ok", flush=True)
        except KafkaException as refusal:
            print("error", refusal, flush=True)


def consume(settings: dict[str, str], topic: str) -> None:
    stall_at = int(settings.pop("stall.at", -1))
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer({"auto.offset.reset": "earliest", **settings})
    consumer.subscribe([topic])
    while not stopping.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            print(message.error(), file=sys.stderr)
            continue
        value = "null" if message.value() is None else message.value().decode()
        print(message.partition(), message.offset(), value, flush=True)
        if message.offset() == stall_at:
            stopping.wait()
        if settings.get("enable.auto.commit") == "false":
            consumer.commit(message=message, asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    mode, bootstrap, topic, *pairs = sys.argv[1:]
    settings = {"bootstrap.servers": bootstrap} | dict(pair.split("=", 1) for pair in pairs)
    {"produce": produce, "transact": transact, "consume": consume}[mode](settings, topic)
