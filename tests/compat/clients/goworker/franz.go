package main

import (
	"context"
	"log"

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

func franzConsume(ctx context.Context, work job) error {
	client, err := kgo.NewClient(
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
