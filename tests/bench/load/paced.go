package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// paced writes at a fixed rate to the partitions in turn. A record's time counts from when it was due, so a stall
// shows in every record that it holds up.
func paced(ctx context.Context, o options) (figures, error) {
	total := int64(float64(o.rate) * o.duration.Seconds())
	if total < 1 {
		return nil, errors.New("paced needs a -rate and a -duration")
	}
	client, err := o.client(kgo.ProducerLinger(o.linger))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	values, ring, partitions := newPayloads(o.size), keyring{int64(o.keys), total}, int64(o.partitions)
	// The client calls back from one goroutine at a time.
	times := make([]time.Duration, 0, total)
	send := func(number int64, answered func()) {
		partition, sequence := int32(number%partitions), number/partitions
		record := &kgo.Record{Partition: partition, Value: values.at(partition, sequence)}
		if o.keys > 0 {
			record.Key = ring.bytesAt(number)
		}
		client.Produce(ctx, record, func(record *kgo.Record, err error) {
			if err := acknowledged(record, sequence, err); err != nil {
				log.Fatal(err)
			}
			answered()
		})
	}
	// The first record of each partition pays for connecting, and does not count.
	for number := range partitions {
		send(number, func() {})
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	start := time.Now()
	for number := range total {
		due := start.Add(time.Duration(number) * time.Second / time.Duration(o.rate))
		time.Sleep(time.Until(due))
		send(partitions+number, func() { times = append(times, time.Since(due)) })
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	slices.Sort(times)
	at := func(percent int) float64 { return times[(len(times)-1)*percent/100].Seconds() }
	return figures{"p50_seconds": at(50), "p99_seconds": at(99), "slowest_seconds": at(100)}, nil
}
