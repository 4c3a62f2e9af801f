package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sweepPatience = 10 * time.Minute

// sweep learns when many partitions are writable, by writing a record to each with acks=all.
type sweep struct {
	cluster cluster
	prefix  string
	// The connection to the first seed, which must stay up.
	seed    *link
	batches *batches
	// For each topic and partition, the offset of the record of each sweep so far.
	offsets map[string][][]int64
	sweeps  int
}

// pause keeps asking again from costing the servers much, and from adding more than 2% to a long time.
func pause(start time.Time, what string) {
	if time.Since(start) > sweepPatience {
		log.Fatalf("gave up waiting until %s", what)
	}
	time.Sleep(max(2*time.Millisecond, time.Since(start)/50))
}

func unixSeconds() float64 { return float64(time.Now().UnixMicro()) / 1e6 }

func (s *sweep) create(o order) figures {
	s.seed, s.offsets = must(s.cluster.dial(s.cluster.seeds[0])), map[string][][]int64{}
	s.batches = newBatches(shape{valueBytes: 100, records: 1, codec: "none"})
	start, minimum := time.Now(), fmt.Sprint(min(2, o.Replicas))
	for number := range o.Topics {
		topic := kmsg.CreateTopicsRequestTopic{
			Topic: fmt.Sprintf("%s-%d", s.prefix, number), NumPartitions: int32(o.Partitions), ReplicationFactor: int16(o.Replicas),
			Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: &minimum}},
		}
		request := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: int32(patience.Milliseconds())}
		request.Topics = append(request.Topics, topic)
		var answer kmsg.CreateTopicsResponse
		check(s.seed.call(request, &answer))
		check(kerr.ErrorForCode(answer.Topics[0].ErrorCode))
		s.offsets[topic.Topic] = make([][]int64, o.Partitions)
	}
	created := time.Since(start)
	s.writeToAll()
	return figures{"created_seconds": created.Seconds(), "seconds": time.Since(start).Seconds()}
}

// failOver says when the seed stopped listing a broker, and when all partitions had then taken a record.
func (s *sweep) failOver(broker int32) figures {
	for start := time.Now(); addresses(s.seed.metadata())[broker] != ""; time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			log.Fatalf("broker %d is still listed", broker)
		}
	}
	unlisted := unixSeconds()
	s.writeToAll()
	return figures{"unlisted_unix_seconds": unlisted, "writable_unix_seconds": unixSeconds()}
}

// awaitReplicas says when every replica was in sync.
func (s *sweep) awaitReplicas() figures {
	start := time.Now()
	lacks := func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(p.Replicas) }
	for topic := range s.offsets {
		for slices.ContainsFunc(s.seed.metadata(topic).Topics[0].Partitions, lacks) {
			pause(start, "all replicas are in sync")
		}
	}
	return figures{"unix_seconds": unixSeconds()}
}

// share is some partitions of each topic.
type share map[string][]int32

// atLeaders runs the action for each topic's wanted partitions at their leader, on all leaders at once. A leader that
// cannot be reached is passed over.
func (s *sweep) atLeaders(topics []string, wanted func(string, int32) bool, action func(*link, string, []int32)) {
	view, shares := s.seed.metadata(topics...), map[int32]share{}
	for _, topic := range view.Topics {
		for _, p := range topic.Partitions {
			if p.Leader >= 0 && wanted(*topic.Topic, p.Partition) {
				if shares[p.Leader] == nil {
					shares[p.Leader] = share{}
				}
				shares[p.Leader][*topic.Topic] = append(shares[p.Leader][*topic.Topic], p.Partition)
			}
		}
	}
	var running sync.WaitGroup
	for id, led := range shares {
		for topic, partitions := range led {
			// Kafka takes one request of a connection at a time, so each topic has its own.
			running.Go(func() {
				if to, err := s.cluster.dial(addresses(view)[id]); err == nil {
					defer to.conn.Close()
					action(to, topic, partitions)
				}
			})
		}
	}
	running.Wait()
}

// pending lists the topics that have a wanted partition.
func (s *sweep) pending(wanted func(string, int32) bool) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.offsets)), func(topic string) bool {
		for partition := range int32(len(s.offsets[topic])) {
			if wanted(topic, partition) {
				return false
			}
		}
		return true
	})
}

// untilNone repeats the action at the leaders until no partition is wanted.
func (s *sweep) untilNone(what string, wanted func(string, int32) bool, action func(*link, string, []int32)) {
	for start, topics := time.Now(), s.pending(wanted); ; pause(start, what) {
		s.atLeaders(topics, wanted, action)
		if topics = s.pending(wanted); len(topics) == 0 {
			return
		}
	}
}

// succeeded fails the run on an error that a client would not retry.
func succeeded(code int16) bool {
	if err := kerr.ErrorForCode(code); !kerr.IsRetriable(err) {
		check(err)
	}
	return code == 0
}

func (s *sweep) writeToAll() {
	s.sweeps++
	unwritten := func(topic string, partition int32) bool { return len(s.offsets[topic][partition]) < s.sweeps }
	s.untilNone("all partitions are writable", unwritten, func(to *link, topic string, partitions []int32) {
		written := kmsg.ProduceRequestTopic{Topic: topic}
		for _, partition := range partitions {
			from := origin{-1, partition, int32(s.sweeps - 1)}
			batch := append(s.batches.appendHeader(nil, from, time.Now().UnixMilli()), s.batches.bodyOf(from).bytes...)
			written.Partitions = append(written.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
		}
		request := &kmsg.ProduceRequest{Version: produceVersion, Acks: -1, TimeoutMillis: produceTimeoutMs}
		request.Topics = append(request.Topics, written)
		var answer kmsg.ProduceResponse
		check(to.call(request, &answer))
		for _, result := range answer.Topics[0].Partitions {
			if held := &s.offsets[topic][result.Partition]; succeeded(result.ErrorCode) {
				*held = append(*held, result.BaseOffset)
			}
		}
	})
}

// verify reads every acknowledged record back. A write that was repeated may have left others between them.
func (s *sweep) verify() figures {
	checked, total := map[string][]int{}, 0
	for topic, partitions := range s.offsets {
		checked[topic] = make([]int, len(partitions))
		total += len(partitions) * s.sweeps
	}
	unread := func(topic string, partition int32) bool { return checked[topic][partition] < s.sweeps }
	s.untilNone("all records are read back", unread, func(from *link, topic string, partitions []int32) {
		asked := kmsg.FetchRequestTopic{Topic: topic}
		for _, partition := range partitions {
			asked.Partitions = append(asked.Partitions, fetchFrom(partition, s.offsets[topic][partition][checked[topic][partition]]))
		}
		request := kmsg.NewPtrFetchRequest()
		request.Version, request.ReplicaID, request.MaxBytes = fetchVersion, -1, fetchBytes
		request.Topics = append(request.Topics, asked)
		var answer kmsg.FetchResponse
		check(from.call(request, &answer))
		check(kerr.ErrorForCode(answer.ErrorCode))
		for _, result := range answer.Topics[0].Partitions {
			batch, _ := cutBatch(result.RecordBatches)
			if turn := &checked[topic][result.Partition]; succeeded(result.ErrorCode) && batch != nil {
				offset := s.offsets[topic][result.Partition][*turn]
				if int64(binary.BigEndian.Uint64(batch)) != offset || !s.batches.isIntact(batch, origin{-1, result.Partition, int32(*turn)}) {
					log.Fatalf("%s-%d: offset %d is not the record that was acknowledged", topic, result.Partition, offset)
				}
				*turn++
			}
		}
	})
	return figures{"records_read": float64(total)}
}
