// The survey's driver for franz-go. ../drivers.py gives the protocol.
//
// It has every operation, and also makes the fixtures that the other drivers use.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// An action is what is timed. It returns how many things it has handled.
type action func() int

// An operation prepares the action of a call.
type operation func(*call) action

var (
	ctx = context.Background()
	// Records' values are cut from it.
	text []byte
)

type call struct {
	fields  map[string]string
	count   int
	topic   string
	clients []*kgo.Client
}

func (c *call) number(field string) int {
	return must(strconv.Atoi(c.fields[field]))
}

// connect makes a client that the caller closes.
func (c *call) connect(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(c.fields["address"]), kgo.DisableClientMetrics())
	return must(kgo.NewClient(options...))
}

// client makes one that lasts as long as the call.
func (c *call) client(options ...kgo.Opt) *kgo.Client {
	client := c.connect(options...)
	c.clients = append(c.clients, client)
	return client
}

func (c *call) admin() *kadm.Client {
	admin := kadm.NewClient(c.client())
	admin.SetTimeoutMillis(60_000)
	return admin
}

// names lists the call's topics, groups, users or transactional ids.
func (c *call) names() []string {
	return each(c.count, func(i int) string { return fmt.Sprint(c.fields["name"], i) })
}

// named counts those that have the call's name.
func (c *call) named(names []string) int {
	isOther := func(name string) bool { return !strings.HasPrefix(name, c.fields["name"]) }
	return len(slices.DeleteFunc(names, isOther))
}

func (c *call) partitions() []int32 {
	return each(c.number("partitions"), func(i int) int32 { return int32(i) })
}

func (c *call) partitionSet() (set kadm.TopicsSet) {
	set.Add(c.topic, c.partitions()...)
	return set
}

// byPartition gives each of the call's partitions the same value.
func byPartition[T any](c *call, value T) map[string]map[int32]T {
	values := map[int32]T{}
	for _, partition := range c.partitions() {
		values[partition] = value
	}
	return map[string]map[int32]T{c.topic: values}
}

func each[T any](count int, item func(int) T) []T {
	items := make([]T, count)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

func parse(words []string) *call {
	c := &call{fields: map[string]string{}}
	for _, word := range words {
		field, value, _ := strings.Cut(word, "=")
		c.fields[field] = value
	}
	c.count, c.topic = c.number("count"), c.fields["topic"]
	return c
}

// repeat runs an action at least once, and prints how often and for how long.
func repeat(act action, count int, seconds float64) {
	started := time.Now()
	for times := 1; ; times++ {
		if handled := act(); handled != count {
			log.Fatalf("handled %d instead of %d", handled, count)
		}
		if elapsed := time.Since(started).Seconds(); elapsed >= seconds {
			fmt.Println(times, elapsed)
			return
		}
	}
}

func main() {
	text = must(os.ReadFile(os.Args[1]))
	operations := map[string]operation{}
	for _, table := range []map[string]operation{fixtures, records, cluster, groups, transactions} {
		maps.Copy(operations, table)
	}
	fmt.Println(strings.Join(slices.Collect(maps.Keys(operations)), " "))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		c := parse(words[1:])
		act := operations[words[0]](c)
		for lines.Scan() && lines.Text() != "" {
			repeat(act, c.count, must(strconv.ParseFloat(lines.Text(), 64)))
		}
		for _, client := range c.clients {
			client.Close()
		}
		fmt.Println()
	}
}
