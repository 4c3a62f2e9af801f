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

// steadyWrites writes to partition 0 at a fixed pace, and then reads everything back.
func steadyWrites(ctx context.Context, o options) (figures, error) {
	client, err := o.client(kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	values, watch := newPayloads(o.size), newStopwatch()
	var sent int64
	for ; !watch.stopped.Load(); sent++ {
		sequence, begun := sent, time.Now()
		client.Produce(ctx, &kgo.Record{Value: values.at(0, sequence)}, func(record *kgo.Record, err error) {
			if err := acknowledged(record, sequence, err); err != nil {
				log.Fatal(err)
			}
			watch.succeeded(begun)
		})
		time.Sleep(pace)
	}
	if err := client.Flush(ctx); err != nil {
		return nil, err
	}
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, o.topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	if end, _ := ends.Lookup(o.topic, 0); end.Offset != sent {
		return nil, fmt.Errorf("%d records were acknowledged, but the log ends at %d", sent, end.Offset)
	}
	o.records = int(sent)
	return figures{"checked": float64(sent)}, readBack(ctx, o, values)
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
