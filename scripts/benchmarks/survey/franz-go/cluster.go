// Metadata, topics, settings, access and the quorum.

package main

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The brokers' id is 0.
const absentNode = 99

var cluster = map[string]operation{
	"api-versions": withAdmin(func(_ *call, admin *kadm.Client) int {
		return len(faultless(admin.ApiVersions(ctx)))
	}),
	"describe-cluster": withClient(func(_ *call, client *kgo.Client) int {
		return len(ask[*kmsg.DescribeClusterResponse](client, kmsg.NewPtrDescribeClusterRequest()).Brokers)
	}),
	// kadm would answer these two from its cache.
	"list-topics": withClient(func(c *call, client *kgo.Client) int {
		topics := ask[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{}).Topics
		return c.named(each(len(topics), func(i int) string { return *topics[i].Topic }))
	}),
	"describe-topic": withClient(func(c *call, client *kgo.Client) int {
		request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &c.topic}}}
		return len(ask[*kmsg.MetadataResponse](client, request).Topics[0].Partitions)
	}),
	"describe-log-dirs": withAdmin(func(c *call, admin *kadm.Client) int {
		folders := faultless(admin.DescribeBrokerLogDirs(ctx, 0, c.partitionSet()))
		return len(folders.Sorted()[0].Topics[c.topic])
	}),

	"create-topic": withAdmin(func(c *call, admin *kadm.Client) int {
		created := faultless(admin.CreateTopic(ctx, int32(c.count), 1, nil, rand.Text()))
		faultless(admin.DeleteTopic(ctx, created.Topic))
		return int(created.NumPartitions)
	}),
	"create-partitions": withAdmin(func(c *call, admin *kadm.Client) int {
		topic := faultless(admin.CreateTopic(ctx, 1, 1, nil, rand.Text())).Topic
		faultless(admin.UpdatePartitions(ctx, 1+c.count, topic))
		faultless(admin.DeleteTopic(ctx, topic))
		return c.count
	}),
	"elect-leaders": withAdmin(func(c *call, admin *kadm.Client) int {
		results := must(admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, c.partitionSet()))
		return refusals(results, kerr.ElectionNotNeeded)
	}),
	"reassign": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.AlterPartitionAssignments(ctx, byPartition(c, []int32{0})))[c.topic])
	}),
	"list-reassignments": withAdmin(func(c *call, admin *kadm.Client) int {
		return c.count - len(faultless(admin.ListPartitionReassignments(ctx, c.partitionSet()))[c.topic])
	}),

	"describe-configs": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeTopicConfigs(ctx, c.names()...)))
	}),
	"describe-broker-configs": withAdmin(func(_ *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeBrokerConfigs(ctx, 0)))
	}),
	"alter-configs": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.AlterTopicConfigs(ctx, newRetention(), c.names()...)))
	}),
	"replace-configs": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.AlterTopicConfigsState(ctx, newRetention(), c.names()...)))
	}),
	"list-config-resources": withClient(func(c *call, client *kgo.Client) int {
		request := &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeTopic)}}
		listed := ask[*kmsg.ListConfigResourcesResponse](client, request).ConfigResources
		return c.named(each(len(listed), func(i int) string { return listed[i].Name }))
	}),

	"create-acls": withAdmin(func(c *call, admin *kadm.Client) int {
		faultless(admin.CreateACLs(ctx, readers("User:passing", c.names()...)))
		return len(faultless(admin.DeleteACLs(ctx, readers("User:passing")))[0].Deleted)
	}),
	"make-acls": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.CreateACLs(ctx, readers("User:reader", c.names()...))))
	}),
	"describe-acls": withAdmin(func(_ *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeACLs(ctx, readers("User:reader")))[0].Described)
	}),
	"alter-quotas": withAdmin(func(c *call, admin *kadm.Client) int {
		names := c.names()
		rate := []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: float64(newNumber())}}
		return len(faultless(admin.AlterClientQuotas(ctx, each(c.count, func(i int) kadm.AlterClientQuotaEntry {
			return kadm.AlterClientQuotaEntry{Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &names[i]}}, Ops: rate}
		}))))
	}),
	"describe-quotas": withAdmin(func(_ *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeClientQuotas(ctx, false, nil)))
	}),
	// The client is given salted passwords, which it would take far longer to derive.
	"alter-users": withAdmin(func(c *call, admin *kadm.Client) int {
		names, salt := c.names(), []byte(rand.Text())
		return len(faultless(admin.AlterUserSCRAMs(ctx, nil, each(c.count, func(i int) kadm.UpsertSCRAM {
			return kadm.UpsertSCRAM{
				User: names[i], Mechanism: kadm.ScramSha256, Iterations: 4096, Salt: salt, SaltedPassword: text[:32],
			}
		}))))
	}),
	"describe-users": withAdmin(func(c *call, admin *kadm.Client) int {
		return len(faultless(admin.DescribeUserSCRAMs(ctx, c.names()...)))
	}),

	"describe-quorum": withClient(func(_ *call, client *kgo.Client) int {
		log := kmsg.DescribeQuorumRequestTopic{
			Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1),
		}
		request := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{log}}
		return len(ask[*kmsg.DescribeQuorumResponse](client, request).Topics[0].Partitions[0].CurrentVoters)
	}),
	// A cluster of one can only refuse these. Kafka's voters are static.
	"add-voter": refused(&kmsg.AddRaftVoterRequest{
		VoterID: absentNode, VoterDirectoryID: [16]byte{1}, TimeoutMillis: 1000,
		Listeners: []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: "127.0.0.1", Port: 1}},
	}, kerr.InvalidRequest, kerr.UnsupportedVersion),
	"remove-voter": refused(&kmsg.RemoveRaftVoterRequest{
		VoterID: absentNode, VoterDirectoryID: [16]byte{1},
	}, kerr.VoterNotFound, kerr.UnsupportedVersion),
	"unregister-broker": refused(&kmsg.UnregisterBrokerRequest{
		BrokerID: absentNode,
	}, kerr.BrokerIDNotRegistered),
	"unregister-controller": refused(&kmsg.UnregisterControllerRequest{
		ControllerID: absentNode,
	}, kerr.ControllerIDNotRegistered),
}

func withClient(act func(*call, *kgo.Client) int) operation {
	return func(c *call) action {
		client := c.client()
		return func() int { return act(c, client) }
	}
}

func withAdmin(act func(*call, *kadm.Client) int) operation {
	return func(c *call) action {
		admin := c.admin()
		return func() int { return act(c, admin) }
	}
}

func refused(request kmsg.Request, expected ...*kerr.Error) operation {
	return withClient(func(_ *call, client *kgo.Client) int {
		return refusals(must(client.SeedBrokers()[0].Request(ctx, request)), expected...)
	})
}

// newNumber makes each change a real one, which the broker must store.
func newNumber() int64 {
	return time.Now().UnixMicro()
}

func newRetention() []kadm.AlterConfig {
	return []kadm.AlterConfig{{Name: "retention.ms", Value: new(fmt.Sprint(newNumber()))}}
}

// readers describes a principal's ACLs on these topics, or as a filter on all.
func readers(principal string, topics ...string) *kadm.ACLBuilder {
	acls := kadm.NewACLs().Allow(principal).AllowHosts("*").Operations(kadm.OpRead)
	return acls.Topics(topics...).ResourcePatternType(kadm.ACLPatternLiteral)
}
