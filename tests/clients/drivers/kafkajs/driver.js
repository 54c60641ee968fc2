// The driver for KafkaJS. See ../README.md.
"use strict";

const { once } = require("node:events");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

async function create(kafka, topic, partitions) {
  const admin = kafka.admin();
  await admin.connect();
  const topics = [{ topic, numPartitions: Number(partitions), replicationFactor: 3 }];
  await admin.createTopics({ topics });
  await admin.disconnect();
}

async function produce(kafka, topic, codec) {
  const producer = kafka.producer({
    idempotent: true,
    maxInFlightRequests: 1,
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  await producer.connect();

  // KafkaJS leaves batching to its caller. A batch here is the lines that have arrived.
  let unfinished = "";
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    const lines = (unfinished + chunk).split("\n");
    unfinished = lines.pop();
    const messages = lines.map((value) => ({ partition: 0, value }));
    await producer.send({ topic, messages, compression: CODECS[codec] });
  }
  await producer.disconnect();
}

async function consume(kafka, topic, groupId, _rebalancing, fetchBytes, rackId) {
  const consumer = kafka.consumer({
    groupId,
    rackId,
    maxBytesPerPartition: Number(fetchBytes),
    heartbeatInterval: 200,
    // It heartbeats only between fetches.
    maxWaitTimeInMs: 200,
    // It retries a dead coordinator until it gives up and restarts as a new member, which then
    // waits out the old one's session.
    retry: { retries: 2 },
    sessionTimeout: 10000,
  });
  const stopping = once(process, "SIGTERM");
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      console.log(`${partition} ${message.offset} ${message.value}`),
  });
  await stopping;
  await consumer.disconnect();
}

const [command, bootstrap, ...rest] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: bootstrap.split(","),
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
({ create, produce, consume })[command](kafka, ...rest);
