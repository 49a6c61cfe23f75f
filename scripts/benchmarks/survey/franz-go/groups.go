// Committed offsets, and groups of both protocols.

package main

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The epoch with which a member of a consumer group leaves.
const leaving = -1

var groups = map[string]operation{
	"find-coordinators": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.FindGroupCoordinators(ctx, c.names()...), nil))
	}),
	"commit": withAdmin(func(c *call, admin *kadm.Client) int {
		return commit(c, admin, c.topic)
	}),
	"fetch-offsets": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.FetchOffsets(ctx, c.topic))[c.topic])
	}),
	"fetch-groups-offsets": withAdmin(func(c *call, admin *kadm.Client) (fetched int) {
		for _, group := range faultless(admin.FetchManyOffsets(ctx, c.names()...), nil) {
			fetched += len(group.Fetched)
		}
		return fetched
	}),
	"delete-offsets": withAdmin(func(c *call, admin *kadm.Client) int {
		commit(c, admin, c.fields["name"])
		return len(faultless(admin.DeleteOffsets(ctx, c.fields["name"], c.partitionSet()))[c.topic])
	}),
	"list-groups": withAdmin(func(c *call, admin *kadm.Client) int {
		return c.named(faultless(admin.ListGroups(ctx)).Groups())
	}),
	"describe-groups": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeGroups(ctx, c.names()...)))
	}),
	"delete-groups": withAdmin(func(c *call, admin *kadm.Client) int {
		commitInEach(c, admin)
		return len(faultless(admin.DeleteGroups(ctx, c.names()...)))
	}),

	"join": func(c *call) action {
		return func() int {
			client, assigned := join(c)
			client.Close()
			return assigned
		}
	},
	"heartbeat": func(c *call) action {
		client, _ := join(c)
		c.clients = append(c.clients, client)
		request := &kmsg.HeartbeatRequest{Group: client.OptValue(kgo.ConsumerGroup).(string)}
		request.MemberID, request.Generation = client.GroupMetadata()
		return func() int {
			ask[*kmsg.HeartbeatResponse](client, request)
			return 1
		}
	},
	"join-crowd": func(c *call) action {
		clients := c.crowd()
		return func() int { return atOnce(joinCrowd(c, clients), (*member).leave) }
	},
	"heartbeat-crowd": func(c *call) action {
		crowd := settle(joinCrowd(c, c.crowd()))
		return func() int { return atOnce(crowd, (*member).beat) }
	},
	"describe-crowd": func(c *call) action {
		admin, group := c.admin(), settle(joinCrowd(c, c.crowd()))[0].next.Group
		return func() int { return len(faultless(admin.DescribeConsumerGroups(ctx, group))[group].Members) }
	},
}

func commit(c *call, admin *kadm.Client, group string) int {
	offsets := kadm.Offsets{}
	for _, partition := range c.partitions() {
		offsets.AddOffset(c.topic, partition, 1, -1)
	}
	return len(faultless(admin.CommitOffsets(ctx, group, offsets))[c.topic])
}

func commitInEach(c *call, admin *kadm.Client) (committed int) {
	for _, group := range c.names() {
		committed += commit(c, admin, group)
	}
	return committed
}

// join returns the only member of a new group, and how many partitions it has been given.
func join(c *call) (*kgo.Client, int) {
	assigned := make(chan int, 1)
	options := []kgo.Opt{
		kgo.ConsumerGroup(rand.Text()),
		kgo.ConsumeTopics(c.topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			if count := len(added[c.topic]); count > 0 {
				assigned <- count
			}
		}),
	}
	if c.fields["protocol"] == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := c.connect(options...)
	return client, <-assigned
}

// A member of a consumer group that heartbeats when it is told to, and fetches nothing.
type member struct {
	broker *kgo.Broker
	next   kmsg.ConsumerGroupHeartbeatRequest
}

// joinCrowd fills a new consumer group with a member for each client.
func joinCrowd(c *call, clients []*kgo.Client) []*member {
	group := rand.Text()
	crowd := each(len(clients), func(i int) *member {
		return &member{clients[i].SeedBrokers()[0], kmsg.ConsumerGroupHeartbeatRequest{
			Group: group, MemberID: rand.Text(), RebalanceTimeoutMillis: 60_000,
			SubscribedTopicNames: []string{c.topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}}
	})
	atOnce(crowd, (*member).beat)
	return crowd
}

// settle heartbeats until all members have the epoch that the last join raised the group to.
func settle(crowd []*member) []*member {
	isBehind := func(m *member) bool { return int(m.next.MemberEpoch) <= len(crowd) }
	for slices.ContainsFunc(crowd, isBehind) {
		atOnce(crowd, (*member).beat)
	}
	return crowd
}

// beat sends a heartbeat, and prepares the next one, which accepts the assignment.
func (m *member) beat() int {
	response := ask[*kmsg.ConsumerGroupHeartbeatResponse](m.broker, &m.next)
	m.next.MemberEpoch, m.next.RebalanceTimeoutMillis = response.MemberEpoch, -1
	m.next.SubscribedTopicNames, m.next.Topics = nil, nil
	if response.Assignment != nil {
		topics := response.Assignment.Topics
		m.next.Topics = each(len(topics), func(i int) kmsg.ConsumerGroupHeartbeatRequestTopic {
			return kmsg.ConsumerGroupHeartbeatRequestTopic(topics[i])
		})
	}
	return 1
}

func (m *member) leave() int {
	m.next.MemberEpoch = leaving
	return m.beat()
}
