// Writing, reading and finding records, on one connection or on many.

package main

import (
	"encoding/binary"
	"hash/crc32"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var records = map[string]operation{
	"produce": func(c *call) action {
		producer := c.producer()
		return func() int { return send(producer, c.records()...) }
	},
	"consume": func(c *call) action {
		start := byPartition(c, kgo.NewOffset().At(0))
		options := []kgo.Opt{kgo.ConsumePartitions(start), kgo.FetchMaxWait(10 * time.Millisecond)}
		if c.fields["isolation"] == "read_committed" {
			options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		}
		consumer, rewound := c.client(options...), byPartition(c, kgo.EpochOffset{Epoch: -1})
		return func() int {
			consumer.SetOffsets(rewound)
			return c.receive(consumer)
		}
	},
	"round-trip": func(c *call) action {
		producer, first := c.producer(), c.records()[0]
		send(producer, first)
		start := byPartition(c, kgo.NewOffset().AtEnd())
		start[c.topic][0] = kgo.NewOffset().At(first.Offset + 1)
		consumer := c.client(kgo.ConsumePartitions(start))
		return func() int {
			send(producer, c.records()...)
			return c.receive(consumer)
		}
	},
	"list-offsets": func(c *call) action {
		admin, timestamp, offset := c.admin(), int64(c.number("timestamp")), c.number("offset")
		return func() (found int) {
			for _, it := range faultless(admin.ListOffsetsAfterMilli(ctx, timestamp, c.topic))[c.topic] {
				if it.Offset == int64(offset) {
					found++
				}
			}
			return found
		}
	},
	"find-epoch": func(c *call) action {
		admin, epochs := c.admin(), byPartition(c, int32(0))
		return func() int { return len(faultless(admin.OffsetForLeaderEpoch(ctx, epochs))[c.topic]) }
	},
	"delete-records": func(c *call) action {
		producer, admin := c.producer(), c.admin()
		return func() int {
			batch, ends := c.records(), kadm.Offsets{}
			send(producer, batch...)
			for _, record := range batch {
				ends.AddOffset(c.topic, record.Partition, record.Offset+1, -1)
			}
			return len(faultless(admin.DeleteRecords(ctx, ends))[c.topic])
		}
	},
	"connect": func(c *call) action {
		var options []kgo.Opt
		if user := c.fields["user"]; user != "" {
			account := scram.Auth{User: user, Pass: c.fields["password"]}
			options = append(options, kgo.SASL(account.AsSha512Mechanism()))
		}
		return func() int {
			client := c.connect(options...)
			defer client.Close()
			return brokers(client)
		}
	},
	"connect-crowd": func(c *call) action {
		return func() int {
			crowd := each(c.count, func(int) *kgo.Client { return c.connect() })
			defer atOnce(crowd, func(client *kgo.Client) int { client.Close(); return 1 })
			return atOnce(crowd, brokers)
		}
	},
	// kgo's producer opens three connections, so each of these sends its request itself.
	"produce-crowd": func(c *call) action {
		crowd := c.crowd()
		topic := kmsg.ProduceRequestTopic{
			Topic:      c.topic,
			TopicID:    faultless(c.admin().ListTopics(ctx, c.topic))[c.topic].ID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchOf(c.records()[0].Value)}},
		}
		return func() int {
			return atOnce(crowd, func(client *kgo.Client) int {
				request := &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{topic}}
				return len(ask[*kmsg.ProduceResponse](client.SeedBrokers()[0], request).Topics)
			})
		}
	},
}

func (c *call) producer(options ...kgo.Opt) *kgo.Client {
	return c.client(append(
		options,
		kgo.DefaultProduceTopic(c.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[c.fields["codec"]]),
		kgo.ProducerBatchMaxBytes(1<<20),
		kgo.MetadataMinAge(100*time.Millisecond),
	)...)
}

// records are dealt out to the call's partitions.
func (c *call) records() []*kgo.Record {
	bytes, partitions := c.number("bytes"), c.number("partitions")
	return each(c.count, func(i int) *kgo.Record {
		start := i * bytes % (len(text) - bytes)
		return &kgo.Record{Partition: int32(i % partitions), Value: text[start : start+bytes]}
	})
}

func send(producer *kgo.Client, batch ...*kgo.Record) int {
	results := producer.ProduceSync(ctx, batch...)
	check(results.FirstErr())
	return len(results)
}

func (c *call) receive(consumer *kgo.Client) (received int) {
	for bytes := c.number("bytes"); received < c.count; {
		fetches := consumer.PollFetches(ctx)
		check(fetches.Err())
		for record := range fetches.RecordsAll() {
			if received++; len(record.Value) != bytes {
				log.Panicf("a record of %d bytes", len(record.Value))
			}
		}
	}
	return received
}

// brokers asks on the client's first connection, and opens no other.
func brokers(client *kgo.Client) int {
	noTopics := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	return len(ask[*kmsg.MetadataResponse](client.SeedBrokers()[0], noTopics).Brokers)
}

func (c *call) crowd() []*kgo.Client {
	return each(c.count, func(int) *kgo.Client { return c.client() })
}

func atOnce[T any](crowd []T, act func(T) int) int {
	var handled atomic.Int64
	var running sync.WaitGroup
	for _, one := range crowd {
		running.Go(func() { handled.Add(int64(act(one))) })
	}
	running.Wait()
	return int(handled.Load())
}

// batchOf encodes a batch of one short record.
func batchOf(value []byte) []byte {
	const lengthAt, epochAt, crcAt, attributesAt = 8, 12, 17, 21
	record := kmsg.Record{Value: value}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	now := time.Now().UnixMilli()
	batch := (&kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: 1, Records: record.AppendTo(nil),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-epochAt))
	crc := crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
	binary.BigEndian.PutUint32(batch[crcAt:], crc)
	return batch
}
