package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A prime, so that windows into the noise do not repeat in step with batches or segments.
const windows = 1_048_573

// payloads gives each position in a topic its own incompressible value, without
// allocating, so that another process can check a record from its position alone.
type payloads struct {
	noise []byte
	size  int
}

func newPayloads(size int) payloads {
	noise := make([]byte, windows+size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	return payloads{noise, size}
}

func (p payloads) at(partition int32, offset int64) []byte {
	start := int((int64(partition)*100_003 + offset) % windows)
	return p.noise[start : start+p.size]
}

// checker follows a topic that must hold exactly the first `count` payloads of each partition.
type checker struct {
	payloads payloads
	count    int64
	next     []int64
}

func (c *checker) check(record *kgo.Record) error {
	expected := c.next[record.Partition]
	switch {
	case record.Offset != expected:
		return fmt.Errorf("partition %d: offset %d came in place of %d", record.Partition, record.Offset, expected)
	case record.Offset >= c.count:
		return fmt.Errorf("partition %d: offset %d was never acknowledged", record.Partition, record.Offset)
	case !bytes.Equal(record.Value, c.payloads.at(record.Partition, record.Offset)):
		return fmt.Errorf("partition %d: offset %d holds another record", record.Partition, record.Offset)
	}
	c.next[record.Partition]++
	return nil
}

// acknowledged checks the answer to a partition's record number `sequence`.
func acknowledged(record *kgo.Record, sequence int64, err error) error {
	if err == nil && record.Offset != sequence {
		return fmt.Errorf("partition %d: record %d was given offset %d", record.Partition, sequence, record.Offset)
	}
	return err
}

// readBack reads the whole topic, which holds `o.records` in each partition, through a checker.
func readBack(ctx context.Context, o options, values payloads) error {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(o.partitions) {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client, err := o.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{o.topic: starts}))
	if err != nil {
		return err
	}
	defer client.Close()
	follow := checker{values, int64(o.records), make([]int64, o.partitions)}
	for left := o.records * o.partitions; left > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := follow.check(record); err != nil {
				return err
			}
			left--
		}
	}
	return nil
}
