package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

func franzProduce(ctx context.Context, work job) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(work.brokers...), kgo.DefaultProduceTopic(work.topic))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, next := range readPairs() {
		records = append(records, kgo.KeyStringRecord(next.key, next.value))
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func franzTransact(ctx context.Context, work job) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(work.brokers...),
		kgo.DefaultProduceTopic(work.topic),
		kgo.TransactionalID(work.settings["transactional.id"]),
		kgo.TransactionTimeout(work.duration("transaction.timeout.ms")),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch action, value, _ := strings.Cut(lines.Text(), " "); action {
		case "init":
			_, _, err = client.ProducerID(ctx)
		case "begin":
			err = client.BeginTransaction()
		case "send":
			err = client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr()
		default:
			err = client.EndTransaction(ctx, action == "commit")
		}
		if err != nil {
			fmt.Println("error", err)
		} else {
			fmt.Println("ok")
		}
	}
	return nil
}

func franzConsume(ctx context.Context, work job) error {
	isolation := kgo.ReadUncommitted()
	if work.settings["isolation.level"] == "read_committed" {
		isolation = kgo.ReadCommitted()
	}
	client, err := kgo.NewClient(
		kgo.FetchIsolationLevel(isolation),
		kgo.SeedBrokers(work.brokers...),
		kgo.ConsumeTopics(work.topic),
		kgo.ConsumerGroup(work.settings["group.id"]),
		kgo.SessionTimeout(work.duration("session.timeout.ms")),
		kgo.HeartbeatInterval(work.duration("heartbeat.interval.ms")),
		// A newly assigned partition waits for the fetch in flight, 5 s by default.
		kgo.FetchMaxWait(work.duration("heartbeat.interval.ms")),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(func(record *kgo.Record) {
			report(record.Partition, record.Offset, record.Value)
		})
	}
	return nil
}
