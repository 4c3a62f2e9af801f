package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const keyBytes = 16

// keyring gives each offset of one partition its key. Every key comes once in order, and then keys are drawn at
// random, so that compaction must rewrite batches and cannot just drop or keep them whole.
//
// Three more records follow. The first two share a key, so the first goes when compaction reaches the end. The
// third opens a new segment.
type keyring struct{ keys, records int64 }

func (k keyring) end() int64 { return k.records + 3 }

func (k keyring) at(offset int64) int64 {
	switch {
	case offset < k.keys:
		return offset
	case offset < k.records:
		mixed := uint64(offset) * 0x9e3779b97f4a7c15
		return int64((mixed ^ mixed>>29) * 0xbf58476d1ce4e5b9 >> 16 % uint64(k.keys))
	default:
		return k.keys + (offset-k.records)/2
	}
}

func (k keyring) bytesAt(offset int64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, keyBytes-8, keyBytes), uint64(k.at(offset)))
}

// survivors follows a partition that must hold exactly the last record of each key.
type survivors struct {
	ring   keyring
	values payloads
	last   []int64
	next   int64
}

func newSurvivors(ring keyring, values payloads) *survivors {
	last := make([]int64, ring.keys+2)
	for offset := range ring.end() {
		last[ring.at(offset)] = offset
	}
	return &survivors{ring: ring, values: values, last: last}
}

func (s *survivors) check(record *kgo.Record) error {
	for s.next < s.ring.end() && s.last[s.ring.at(s.next)] != s.next {
		s.next++
	}
	if record.Offset != s.next {
		return fmt.Errorf("offset %d came in place of %d", record.Offset, s.next)
	}
	if !bytes.Equal(record.Key, s.ring.bytesAt(s.next)) || !bytes.Equal(record.Value, s.values.at(0, s.next)) {
		return fmt.Errorf("offset %d holds another record", record.Offset)
	}
	s.next++
	return nil
}

// compact fills one partition, switches compaction on, times it, and checks what is left.
func compact(ctx context.Context, o options) (figures, error) {
	if o.keys < 1 || o.keys > o.records || o.size <= keyBytes {
		return nil, errors.New("compact needs 1 to -records keys, and a -size above 16")
	}
	client, err := o.client(kgo.MaxBufferedRecords(65_536), kgo.ProducerLinger(5*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ring, values := keyring{int64(o.keys), int64(o.records)}, newPayloads(o.size-keyBytes)
	write := func(from, until int64) error {
		// The client calls back from one goroutine at a time, in order.
		answered := from
		onAnswer := func(record *kgo.Record, err error) {
			if err := acknowledged(record, answered, err); err != nil {
				log.Fatal(err)
			}
			answered++
		}
		for offset := from; offset < until; offset++ {
			client.Produce(ctx, &kgo.Record{Key: ring.bytesAt(offset), Value: values.at(0, offset)}, onAnswer)
		}
		return client.Flush(ctx)
	}
	set := func(key, value string) error {
		change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: key, Value: &value}}
		answers, err := kadm.NewClient(client).AlterTopicConfigs(ctx, change, o.topic)
		if err != nil {
			return err
		}
		return answers[0].Err
	}
	if err := errors.Join(write(0, ring.records), write(ring.records, ring.records+2), set("segment.ms", "100")); err != nil {
		return nil, err
	}
	time.Sleep(time.Second)
	if err := write(ring.records+2, ring.end()); err != nil {
		return nil, err
	}
	// Neither product's time is to include the writeback of what was produced.
	syscall.Sync()

	start := time.Now()
	if err := set("cleanup.policy", "compact"); err != nil {
		return nil, err
	}
	for first := ring.records; first == ring.records; time.Sleep(50 * time.Millisecond) {
		err := readFrom(ctx, o, ring.records, func(record *kgo.Record) (bool, error) {
			first = record.Offset
			return false, nil
		})
		if err != nil {
			return nil, err
		}
	}
	result, left := figures{"seconds": time.Since(start).Seconds()}, newSurvivors(ring, values)
	return result, readFrom(ctx, o, 0, func(record *kgo.Record) (bool, error) {
		return record.Offset+1 < ring.end(), left.check(record)
	})
}

// readFrom shows `see` the records of partition 0 for as long as it asks for more.
func readFrom(ctx context.Context, o options, offset int64, see func(*kgo.Record) (bool, error)) error {
	start := map[string]map[int32]kgo.Offset{o.topic: {0: kgo.NewOffset().At(offset)}}
	client, err := o.client(kgo.ConsumePartitions(start), kgo.DisableFetchSessions())
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if more, err := see(record); err != nil || !more {
				return err
			}
		}
	}
}
