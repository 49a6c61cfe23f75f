// Sends a record with franz-go and reads it back, on a secured listener.
//
// Arguments: the address, the security protocol, the mechanism, the password of alice, and the
// folder of the PEM files.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	return value
}

func main() {
	address, protocol, mechanism, password, folder := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	topic := "franz-go-" + protocol + mechanism
	options := []kgo.Opt{kgo.SeedBrokers(address), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics(topic)}
	if strings.HasSuffix(protocol, "SSL") {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(folder + "/root.pem")))
		own := must(tls.LoadX509KeyPair(folder+"/client.pem", folder+"/client.key"))
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}))
	}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: "alice", Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: "alice", Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism(),
	}
	if chosen, ok := mechanisms[mechanism]; ok {
		options = append(options, kgo.SASL(chosen))
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	patience, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	must(client.ProduceSync(patience, &kgo.Record{Topic: topic, Value: []byte("secret")}).First())
	fetches := client.PollFetches(patience)
	fmt.Print(string(must(fetches.Records(), fetches.Err())[0].Value))
}
