// kafkajs behind the line protocol that compat/support/workers.py describes.

import process from "node:process";
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

const [mode, bootstrap, topic, ...pairs] = process.argv.slice(2);
const settings = Object.fromEntries(pairs.map((pair) => pair.split("=")));

const kafka = new kafkajs.Kafka({
  brokers: bootstrap.split(","),
  // The default logger writes to standard output, which is for records.
  logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`),
});

async function produce() {
  const lines = (await text(process.stdin)).split("\n").filter(Boolean);
  const messages = lines.map((line) => {
    const colon = line.indexOf(":");
    return { key: line.slice(0, colon), value: line.slice(colon + 1) };
  });
  const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages });
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({
    groupId: settings["group.id"],
    sessionTimeout: Number(settings["session.timeout.ms"]),
    heartbeatInterval: Number(settings["heartbeat.interval.ms"]),
    // kafkajs sends heartbeats only between fetches.
    maxWaitTimeInMs: Number(settings["heartbeat.interval.ms"]),
  });
  process.once("SIGTERM", () => consumer.disconnect().then(() => process.exit()));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      process.stdout.write(`${partition} ${message.offset} ${message.value}\n`);
    },
  });
}

await { produce, consume }[mode]();
