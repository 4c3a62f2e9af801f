package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Records go to one partition at a time in runs, as under a sticky partitioner.
const runLength = 512

func produce(ctx context.Context, o options) (figures, error) {
	client, err := o.client(kgo.MaxBufferedRecords(32_768), kgo.ProducerLinger(5*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	values := newPayloads(o.size)
	// The client calls back from one goroutine at a time, in each partition's order.
	answered := make([]int64, o.partitions)
	onAnswer := func(record *kgo.Record, err error) {
		if err := acknowledged(record, answered[record.Partition], err); err != nil {
			fail(err)
		}
		answered[record.Partition]++
	}
	start := time.Now()
	for first := 0; first < o.records && ctx.Err() == nil; first += runLength {
		for partition := range int32(o.partitions) {
			run := make([]kgo.Record, min(runLength, o.records-first))
			for i := range run {
				run[i].Partition, run[i].Value = partition, values.at(partition, int64(first+i))
				client.Produce(ctx, &run[i], onAnswer)
			}
		}
	}
	if client.Flush(ctx) != nil || ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return figures{"seconds": time.Since(start).Seconds()}, nil
}
