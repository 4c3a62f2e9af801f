package main

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The most that an idempotent producer may have.
	maxInFlight = 5
	// A smaller body is copied into the request, and a larger one is written from where it lies.
	copiedBytes      = 32 << 10
	produceTimeoutMs = 60_000
)

// lane is one producer's connection to one leader. Its batches go to that leader's partitions in turn.
type lane struct {
	*link
	topic      string
	batches    *batches
	producerID int64
	partitions []int32
	spread     int
	// Requests that were sent and acknowledged, and the bytes of their batches.
	requests, acknowledged int
	batchBytes             int64
	// By partition: the sum of each acknowledged batch's mix with its offset.
	digests []uint64
	answer  kmsg.ProduceResponse
	pieces  net.Buffers
}

func (l *lane) originOf(number int) origin {
	return origin{l.producerID, l.partitions[number%len(l.partitions)], int32(number / len(l.partitions))}
}

// send returns the bytes of the request's batches.
func (l *lane) send() int64 {
	now, before := time.Now(), l.batchBytes
	if l.requests%64 == 0 {
		check(l.conn.SetDeadline(now.Add(patience)))
	}
	// No transactional id, acks=all, and one topic.
	out := append(l.begin(kmsg.Produce.Int16(), produceVersion), 0, 0xff, 0xff)
	out = append(binary.BigEndian.AppendUint32(out, produceTimeoutMs), 2)
	out = append(binary.AppendUvarint(out, uint64(len(l.topic)+1)), l.topic...)
	out = binary.AppendUvarint(out, uint64(l.spread+1))
	pieces, cut, outside := l.pieces[:0], 0, 0
	for i := range l.spread {
		from := l.originOf(l.requests*l.spread + i)
		content := l.batches.bodyOf(from).bytes
		out = binary.BigEndian.AppendUint32(out, uint32(from.partition))
		out = binary.AppendUvarint(out, uint64(headerBytes+len(content)+1))
		out = l.batches.appendHeader(out, from, now.UnixMilli())
		if len(content) < copiedBytes {
			out = append(out, content...)
		} else {
			pieces, cut, outside = append(pieces, out[cut:], content), len(out), outside+len(content)
		}
		out = append(out, 0)
		l.batchBytes += int64(headerBytes + len(content))
	}
	l.out = append(out, 0, 0)
	l.pieces = append(pieces, l.out[cut:])
	binary.BigEndian.PutUint32(l.pieces[0], uint32(len(l.out)+outside-4))
	// Writing uses up the list that it is given.
	pieces = l.pieces
	must(pieces.WriteTo(l.conn))
	l.requests++
	return l.batchBytes - before
}

// settle reads answers until at most so many requests are in flight.
func (l *lane) settle(inFlight int) {
	for ; l.requests-l.acknowledged > inFlight; l.acknowledged++ {
		l.answer.Version = produceVersion
		check(l.receive(&l.answer))
		check(l.noteAnswer())
	}
}

func (l *lane) noteAnswer() error {
	if len(l.answer.Topics) != 1 || len(l.answer.Topics[0].Partitions) != l.spread {
		return fmt.Errorf("the answer to %d batches is %+v", l.spread, l.answer.Topics)
	}
	first, count := l.acknowledged*l.spread, len(l.partitions)
	for i := range l.answer.Topics[0].Partitions {
		result := &l.answer.Topics[0].Partitions[i]
		if result.ErrorCode != 0 {
			return fmt.Errorf("producing to partition %d: %w", result.Partition, kerr.ErrorForCode(result.ErrorCode))
		}
		// Answers list partitions in any order.
		number := first + (l.placeOf(result.Partition)-first%count+count)%count
		l.digests[result.Partition] += l.originOf(number).mix(result.BaseOffset)
	}
	return nil
}

func (l *lane) placeOf(partition int32) int {
	place, _ := slices.BinarySearch(l.partitions, partition)
	return place
}

// requestOf is the number of the request that carried a batch.
func (l *lane) requestOf(from origin) int {
	return (int(from.turn)*len(l.partitions) + l.placeOf(from.partition)) / l.spread
}
