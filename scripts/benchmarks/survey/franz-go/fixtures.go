// What cases find on the broker. These actions run once, and are not timed.

package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Kafka refuses to create 10,000 in one request.
const partitionsAtOnce = 5000

var fixtures = map[string]operation{
	// A topic whose records are a millisecond apart in each partition, from `timestamp` on.
	"make-log": func(c *call) action {
		createTopic(c)
		producer, partitions := c.producer(), c.number("partitions")
		return func() int {
			batch := c.records()
			for i, record := range batch {
				record.Timestamp = time.UnixMilli(int64(c.number("timestamp") + i/partitions))
			}
			return send(producer, batch...)
		}
	},
	// A topic in which a shorter, aborted record comes before each committed one.
	"make-aborts": func(c *call) action {
		createTopic(c)
		producer := c.producer(kgo.TransactionalID(c.topic))
		return func() (committed int) {
			for _, record := range c.records() {
				transact(producer, kgo.TryAbort, &kgo.Record{})
				committed += transact(producer, kgo.TryCommit, record)
			}
			return committed
		}
	},
	// Those of the named topics that do not exist yet.
	"make-topics": func(c *call) action {
		admin := c.admin()
		return func() int {
			names, present := c.names(), faultless(admin.ListTopics(ctx))
			var missing []string
			for _, name := range names {
				if !present.Has(name) {
					missing = append(missing, name)
				}
			}
			faultless(admin.CreateTopics(ctx, 1, 1, nil, missing...))
			// A write waits until the broker has opened the partition.
			write := func(i int) *kgo.Record { return &kgo.Record{Topic: names[i]} }
			return send(c.producer(), each(c.count, write)...)
		}
	},
	"make-groups": func(c *call) action {
		admin := c.admin()
		return func() int { return commitInEach(c, admin) }
	},
	"make-transactional-ids": func(c *call) action {
		client := c.client()
		return func() int {
			for _, id := range c.names() {
				initProducer(client, &id)
			}
			return c.count
		}
	},
}

func createTopic(c *call) {
	admin, partitions := c.admin(), c.number("partitions")
	forever := map[string]*string{"retention.ms": kadm.StringPtr("-1")}
	faultless(admin.CreateTopics(ctx, int32(min(partitions, partitionsAtOnce)), 1, forever, c.topic))
	if partitions > partitionsAtOnce {
		faultless(admin.UpdatePartitions(ctx, partitions, c.topic))
		// Kafka answers before its metadata shows them.
		for len(must(admin.ListTopics(ctx, c.topic))[c.topic].Partitions) < partitions {
			time.Sleep(100 * time.Millisecond)
		}
	}
}
