// Producer ids and transactions.

package main

import (
	"crypto/rand"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var transactions = map[string]operation{
	"init-producer": withClient(func(c *call, client *kgo.Client) int {
		initProducer(client, nil)
		return 1
	}),
	"fence-producer": withClient(func(c *call, client *kgo.Client) int {
		initProducer(client, new(c.fields["name"]))
		return 1
	}),
	"transact": func(c *call) action {
		producer := c.producer(kgo.TransactionalID(c.topic))
		end := kgo.TransactionEndTry(c.fields["end"] == "commit")
		return func() int { return transact(producer, end, c.records()...) }
	},
	// kgo commits only the offsets of what a member has read, so it reads what it writes.
	"transact-offsets": func(c *call) action {
		send(c.producer(), c.records()...)
		session := must(kgo.NewGroupTransactSession(
			kgo.SeedBrokers(c.fields["address"]), kgo.TransactionalID(c.topic),
			kgo.ConsumerGroup(rand.Text()), kgo.ConsumeTopics(c.topic), kgo.DefaultProduceTopic(c.topic),
		))
		c.clients = append(c.clients, session.Client())
		return func() int {
			check(session.PollRecords(ctx, 1).Err())
			check(session.Begin())
			sent := send(session.Client(), c.records()...)
			if !must(session.End(ctx, kgo.TryCommit)) {
				return 0
			}
			return sent
		}
	},
	"write-markers": func(c *call) action {
		admin, producer := c.admin(), initProducer(c.client(), nil)
		abort := kadm.TxnMarkers{ProducerID: producer, Topics: c.partitionSet()}
		return func() int {
			return len(faultless(admin.WriteTxnMarkers(ctx, abort))[producer].Topics[c.topic].Partitions)
		}
	},
	"describe-producers": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeProducers(ctx, c.partitionSet()))[c.topic].Partitions)
	}),
	"describe-transactions": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeTransactions(ctx, c.names()...)))
	}),
	"list-transactions": withAdmin(func(c *call, admin *kadm.Client) int {
		return c.named(faultless(admin.ListTransactions(ctx, nil, nil)).TransactionalIDs())
	}),
}

func initProducer(client *kgo.Client, transactionalID *string) int64 {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = transactionalID, 60_000
	return ask[*kmsg.InitProducerIDResponse](client, request).ProducerID
}

func transact(producer *kgo.Client, end kgo.TransactionEndTry, batch ...*kgo.Record) int {
	check(producer.BeginTransaction())
	sent := send(producer, batch...)
	check(producer.EndTransaction(ctx, end))
	return sent
}
