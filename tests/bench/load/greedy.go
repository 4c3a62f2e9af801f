package main

import (
	"bufio"
	"context"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// meter counts the bytes of records' values.
type meter struct {
	sync.Mutex
	bytes int
	last  time.Time
}

func (m *meter) add(bytes int) {
	m.Lock()
	defer m.Unlock()
	m.bytes, m.last = m.bytes+bytes, time.Now()
}

func (m *meter) read() figures {
	m.Lock()
	defer m.Unlock()
	return figures{"bytes": float64(m.bytes), "unix_seconds": float64(m.last.UnixMicro()) / 1e6}
}

// serve prints a reading for each line on standard input, until that ends.
func (m *meter) serve() (figures, error) {
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		emit(m.read())
	}
	return m.read(), nil
}

// flood writes to partition 0 as fast as it is let.
func flood(ctx context.Context, o options) (figures, error) {
	client, err := o.client(kgo.MaxBufferedRecords(2048), kgo.ProducerBatchMaxBytes(128<<10))
	if err != nil {
		return nil, err
	}
	values, moved := newPayloads(o.size), &meter{}
	go func() {
		for sequence := int64(0); ; sequence++ {
			client.Produce(ctx, &kgo.Record{Value: values.at(0, sequence)}, func(record *kgo.Record, err error) {
				if err := acknowledged(record, sequence, err); err != nil {
					log.Fatal(err)
				}
				moved.add(len(record.Value))
			})
		}
	}()
	return moved.serve()
}

// drain reads partition 0, which `produce` has filled, as fast as it is let.
func drain(ctx context.Context, o options) (figures, error) {
	start := map[string]map[int32]kgo.Offset{o.topic: {0: kgo.NewOffset().AtStart()}}
	client, err := o.client(kgo.ConsumePartitions(start))
	if err != nil {
		return nil, err
	}
	follow, moved := checker{newPayloads(o.size), int64(o.records), []int64{0}}, &meter{}
	go func() {
		for {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				log.Fatal(err)
			}
			for record := range fetches.RecordsAll() {
				if err := follow.check(record); err != nil {
					log.Fatal(err)
				}
			}
			if count := fetches.NumRecords(); count > 0 {
				moved.add(count * o.size)
			}
		}
	}()
	return moved.serve()
}
