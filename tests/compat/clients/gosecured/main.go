// Command gosecured makes franz-go's round trip, which compat/security/support/clients.py
// describes. It prints "ok" and the values that it read, or "failed" and why.
//
//	gosecured TOPIC GROUP RENEWALS [KEY=VALUE]...
//
// The settings have librdkafka's names.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// counted is a mechanism that counts the logins completed beyond one for each connection.
type counted struct {
	sasl.Mechanism
	renewals atomic.Int64
}

type countedSession struct {
	sasl.Session
	owner *counted
}

func (c *counted) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		c.renewals.Add(-1)
	}
}

func (c *counted) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := c.Mechanism.Authenticate(ctx, host)
	return countedSession{session, c}, first, err
}

func (s countedSession) Challenge(token []byte) (bool, []byte, error) {
	done, next, err := s.Session.Challenge(token)
	if done && err == nil {
		s.owner.renewals.Add(1)
	}
	return done, next, err
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func connect(settings map[string]string, options ...kgo.Opt) (*kgo.Client, *counted) {
	options = append(options, kgo.SeedBrokers(settings["bootstrap.servers"]), kgo.DisableClientMetrics())
	if authority := settings["ssl.ca.location"]; authority != "" {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
		if key := settings["ssl.key.location"]; key != "" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(settings["ssl.certificate.location"], key))}
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	user, password := settings["sasl.username"], settings["sasl.password"]
	logins := &counted{Mechanism: map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[settings["sasl.mechanism"]]}
	if logins.Mechanism != nil {
		options = append(options, kgo.SASL(logins), kgo.WithHooks(logins))
	}
	return must(kgo.NewClient(options...)), logins
}

func roundTrip(topic, group string, renewals int64, settings map[string]string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 80*time.Second)
	defer cancel()
	producer, writing := connect(settings, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
	defer producer.Close()
	// Producing would retry a refused connection until the deadline.
	if err := producer.Ping(ctx); err != nil {
		return nil, err
	}
	consumer, reading := connect(settings, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.FetchMaxWait(50*time.Millisecond))
	defer consumer.Close()
	var values []string
	for len(values) < 3 || renewals > 0 && min(writing.renewals.Load(), reading.renewals.Load()) < renewals {
		if renewals > 0 {
			time.Sleep(20 * time.Millisecond)
		}
		if err := producer.ProduceSync(ctx, kgo.StringRecord(strconv.Itoa(len(values)))).FirstErr(); err != nil {
			return nil, err
		}
		for sent := len(values) + 1; len(values) < sent; {
			fetches := consumer.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return nil, err
			}
			fetches.EachRecord(func(record *kgo.Record) { values = append(values, string(record.Value)) })
		}
	}
	return values, nil
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: gosecured TOPIC GROUP RENEWALS [KEY=VALUE]...")
	}
	settings := map[string]string{}
	for _, setting := range os.Args[4:] {
		key, value, _ := strings.Cut(setting, "=")
		settings[key] = value
	}
	if values, err := roundTrip(os.Args[1], os.Args[2], must(strconv.ParseInt(os.Args[3], 10, 64)), settings); err != nil {
		fmt.Println("failed", err)
	} else {
		fmt.Println("ok", strings.Join(values, " "))
	}
}
