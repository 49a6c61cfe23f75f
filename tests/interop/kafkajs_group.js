// Plays the rounds of test_other_clients.py with KafkaJS, and prints what each member read.
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { Kafka, logLevel } = require("kafkajs");

const PARTITIONS = 4;
const topic = "events";
const kafka = new Kafka({ brokers: [process.argv[2]], logLevel: logLevel.NOTHING });

async function until(condition) {
  while (!condition()) await sleep(50);
}

async function join() {
  const consumer = kafka.consumer({
    groupId: "readers",
    heartbeatInterval: 100,
    maxWaitTimeInMs: 100,
  });
  const member = { consumer, owned: 0, read: [] };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.owned = payload.memberAssignment[topic]?.length;
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: ({ message }) => member.read.push(String(message.value)) });
  return member;
}

async function playRound(producer, number, members) {
  const share = PARTITIONS / members.length;
  await until(() => members.every((member) => member.owned === share));
  const messages = Array.from({ length: PARTITIONS }, (_, partition) => ({
    partition,
    value: `${number}-${partition}`,
  }));
  await producer.send({ topic, messages });
  await until(() => members.every((member) => member.read.length >= share));
  return members.map((member) => member.read.splice(0));
}

async function main() {
  const producer = kafka.producer();
  await producer.connect();
  const first = await join();
  const alone = await playRound(producer, 0, [first]);
  const second = await join();
  const shared = await playRound(producer, 1, [first, second]);
  await second.consumer.disconnect();
  const aloneAgain = await playRound(producer, 2, [first]);
  await Promise.all([first.consumer.disconnect(), producer.disconnect()]);
  console.log(JSON.stringify([alone, shared, aloneAgain]));
}

main();
