package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The defaults of Kafka's consumer.
const (
	fetchWaitMs         = 500
	fetchBytes          = 50 << 20
	partitionFetchBytes = 1 << 20
)

// checker follows one partition, in which each producer's batches must come once, in order and intact.
type checker struct {
	batches   *batches
	partition int32
	// The next offset. Others read it to commit, and to see whether all is read.
	next atomic.Int64
	// Each producer's next turn. After a skip, it is unknown until its next batch.
	turns   map[int64]int32
	skipped bool
	digest  uint64
}

func (c *checker) check(batch []byte) (origin, error) {
	offset, sequence := int64(binary.BigEndian.Uint64(batch)), int32(binary.BigEndian.Uint32(batch[sequenceAt:]))
	from := origin{int64(binary.BigEndian.Uint64(batch[producerAt:])), c.partition, sequence / c.batches.records}
	turn, known := c.turns[from.producerID]
	switch {
	case offset != c.next.Load():
		return from, fmt.Errorf("partition %d: offset %d came in place of %d", c.partition, offset, c.next.Load())
	case (known || !c.skipped) && sequence != turn*c.batches.records:
		return from, fmt.Errorf("partition %d: offset %d is a producer's batch %d, not %d", c.partition, offset, from.turn, turn)
	case !c.batches.isIntact(batch, from):
		return from, fmt.Errorf("partition %d: the batch at offset %d is not as it was written", c.partition, offset)
	}
	c.turns[from.producerID] = from.turn + 1
	c.digest += from.mix(offset)
	c.next.Add(int64(c.batches.records))
	return from, nil
}

func (c *checker) skipTo(offset int64) {
	clear(c.turns)
	c.skipped = true
	c.next.Store(offset)
}

// fetcher is one consumer's fetch session with one leader.
type fetcher struct {
	*link
	topic    string
	checkers map[int32]*checker
	// Says where a partition starts now. It is nil unless retention may delete what is unread.
	logStart func(partition int32) int64
	// Is told of each batch that has passed the check.
	seen                          func(from origin, at time.Time)
	requests, records, batchBytes int64
	closed                        atomic.Bool
}

func (f *fetcher) close() {
	f.closed.Store(true)
	check(f.conn.Close())
}

// run fetches until the fetcher is closed.
func (f *fetcher) run() {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionEpoch = fetchVersion, -1, 0
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = fetchWaitMs, 1, fetchBytes
	topics := []kmsg.FetchRequestTopic{{Topic: f.topic}}
	var answer kmsg.FetchResponse
	var moved []int32
	for {
		if request.SessionID == 0 {
			moved = slices.AppendSeq(moved[:0], maps.Keys(f.checkers))
		}
		topics[0].Partitions = topics[0].Partitions[:0]
		for _, partition := range moved {
			topics[0].Partitions = append(topics[0].Partitions, fetchFrom(partition, f.checkers[partition].next.Load()))
		}
		request.Topics = topics[:min(1, len(moved))]
		err := f.call(request, &answer)
		if f.closed.Load() {
			return
		}
		check(err)
		check(kerr.ErrorForCode(answer.ErrorCode))
		f.requests++
		if request.SessionID = answer.SessionID; request.SessionID != 0 {
			request.SessionEpoch++
		}
		moved = moved[:0]
		for _, topic := range answer.Topics {
			for i := range topic.Partitions {
				if f.take(&topic.Partitions[i]) {
					moved = append(moved, topic.Partitions[i].Partition)
				}
			}
		}
	}
}

func fetchFrom(partition int32, offset int64) kmsg.FetchRequestTopicPartition {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, offset, partitionFetchBytes
	return asked
}

// take tells whether the partition's position has moved.
func (f *fetcher) take(result *kmsg.FetchResponseTopicPartition) bool {
	follow, now := f.checkers[result.Partition], time.Now()
	before := follow.next.Load()
	if result.ErrorCode == kerr.OffsetOutOfRange.Code && f.logStart != nil {
		if start := f.logStart(result.Partition); start > before {
			follow.skipTo(start)
			return true
		}
	}
	if result.ErrorCode != 0 {
		log.Fatalf("fetching partition %d from %d: %v", result.Partition, before, kerr.ErrorForCode(result.ErrorCode))
	}
	for batch, rest := cutBatch(result.RecordBatches); batch != nil; batch, rest = cutBatch(rest) {
		f.seen(must(follow.check(batch)), now)
		f.batchBytes += int64(len(batch))
	}
	f.records += follow.next.Load() - before
	return follow.next.Load() > before
}
