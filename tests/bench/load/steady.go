package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const pace = 2 * time.Millisecond

// stopwatch lets the harness time a recovery. For each line on standard input it prints
// when the first operation begun after that line succeeded. The end of input ends the load.
type stopwatch struct {
	asked   atomic.Pointer[time.Time]
	stopped atomic.Bool
}

func newStopwatch() *stopwatch {
	watch := &stopwatch{}
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			now := time.Now()
			watch.asked.Store(&now)
		}
		watch.stopped.Store(true)
	}()
	return watch
}

func (w *stopwatch) succeeded(begun time.Time) {
	if asked := w.asked.Load(); asked != nil && begun.After(*asked) && w.asked.CompareAndSwap(asked, nil) {
		emit(figures{"unix_seconds": float64(time.Now().UnixMicro()) / 1e6})
	}
}

// steadyWrites writes to every partition at a fixed pace, and then reads everything back.
func steadyWrites(ctx context.Context, o options) (figures, error) {
	client, err := o.client(kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	values, watch := newPayloads(o.size), newStopwatch()
	var sent int64
	// The client calls back from one goroutine at a time.
	var slowest time.Duration
	for ; !watch.stopped.Load(); sent++ {
		sequence, begun := sent, time.Now()
		for partition := range int32(o.partitions) {
			record := &kgo.Record{Partition: partition, Value: values.at(partition, sequence)}
			client.Produce(ctx, record, func(record *kgo.Record, err error) {
				if err := acknowledged(record, sequence, err); err != nil {
					log.Fatal(err)
				}
				slowest = max(slowest, time.Since(begun))
				watch.succeeded(begun)
			})
		}
		time.Sleep(pace)
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, o.topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	for partition := range int32(o.partitions) {
		if end, _ := ends.Lookup(o.topic, partition); end.Offset != sent {
			return nil, fmt.Errorf("partition %d acknowledged %d records, but ends at %d", partition, sent, end.Offset)
		}
	}
	o.records = int(sent)
	result := figures{"checked": float64(o.records * o.partitions), "slowest_seconds": slowest.Seconds()}
	return result, readBack(ctx, o, values)
}

// steadyCommits commits to the partitions in turn and checks them all after each commit.
// With a single partition, the next commit would cover up a lost one.
func steadyCommits(ctx context.Context, o options) (figures, error) {
	m, err := join(o, o.group)
	if err != nil {
		return nil, err
	}
	defer m.client.Close()
	awaitEvenShares([]*member{m}, o.partitions)
	commits := 0
	for watch := newStopwatch(); !watch.stopped.Load(); time.Sleep(pace) {
		begun := time.Now()
		if err := m.advance(ctx, int32(commits%o.partitions)); err != nil {
			log.Print(err)
			continue
		}
		commits++
		watch.succeeded(begun)
		// Any other error means that the coordinator is away, and a later turn checks again.
		if err := m.verify(ctx); errors.Is(err, errCommitLost) {
			return nil, err
		}
	}
	return figures{"checked": float64(commits)}, m.verify(ctx)
}
