package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type leader struct {
	address    string
	partitions []int32
}

// stream is all the producers of a topic that was empty, and what they know it to hold.
type stream struct {
	cluster    cluster
	ordinary   *kgo.Client
	topic      string
	form       shape
	batches    *batches
	servers    []int
	trimmed    bool
	partitions int
	leaders    []leader
	// Each producer's lanes follow one another, in the order of the leaders.
	lanes []*lane
	// A producer's first lane, by its id.
	firstLanes map[int64]int
}

// newStream connects, and has every producer write to every partition, so that no first write is measured.
func newStream(target cluster, topic string, form shape, servers []int, trimmed bool) *stream {
	s := &stream{
		cluster: target, ordinary: target.ordinary(), topic: topic, form: form, batches: newBatches(form),
		servers: servers, trimmed: trimmed, firstLanes: map[int64]int{},
	}
	s.findLeaders()
	for range form.producers {
		id := s.newProducerID()
		s.firstLanes[id] = len(s.lanes)
		for _, to := range s.leaders {
			s.lanes = append(s.lanes, &lane{
				link: must(target.dial(to.address)), topic: topic, batches: s.batches, producerID: id,
				partitions: to.partitions, spread: min(form.spread, len(to.partitions)), digests: make([]uint64, s.partitions),
			})
		}
	}
	s.inEachLane(func(_ int, l *lane) {
		for l.requests*l.spread < len(l.partitions) {
			l.send()
			l.settle(0)
		}
	})
	return s
}

func (s *stream) findLeaders() {
	seed := must(s.cluster.dial(s.cluster.seeds[0]))
	defer seed.conn.Close()
	view, led := seed.metadata(s.topic), map[int32][]int32{}
	check(kerr.ErrorForCode(view.Topics[0].ErrorCode))
	for _, partition := range view.Topics[0].Partitions {
		check(kerr.ErrorForCode(partition.ErrorCode))
		led[partition.Leader] = append(led[partition.Leader], partition.Partition)
		s.partitions++
	}
	for _, id := range slices.Sorted(maps.Keys(led)) {
		slices.Sort(led[id])
		s.leaders = append(s.leaders, leader{addresses(view)[id], led[id]})
	}
}

func (s *stream) newProducerID() int64 {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		answer := must(kmsg.NewPtrInitProducerIDRequest().RequestWith(context.Background(), s.ordinary))
		if err := kerr.ErrorForCode(answer.ErrorCode); !kerr.IsRetriable(err) || time.Since(start) > patience {
			return must(answer.ProducerID, err)
		}
	}
}

func (s *stream) inEachLane(action func(number int, l *lane)) {
	var running sync.WaitGroup
	for number, l := range s.lanes {
		running.Go(func() { action(number, l) })
	}
	running.Wait()
}

// ledger is what has been acknowledged: each partition's end and digest, and totals.
type ledger struct {
	ends                          []int64
	digests                       []uint64
	requests, records, batchBytes int64
}

func (s *stream) ledger() ledger {
	sum := ledger{ends: make([]int64, s.partitions), digests: make([]uint64, s.partitions)}
	for _, l := range s.lanes {
		sent, count := l.acknowledged*l.spread, len(l.partitions)
		for place, partition := range l.partitions {
			sum.ends[partition] += int64((sent - place + count - 1) / count * s.form.records)
			sum.digests[partition] += l.digests[partition]
		}
		sum.requests += int64(l.acknowledged)
		sum.records += int64(sent * s.form.records)
		sum.batchBytes += l.batchBytes
	}
	return sum
}

// consumer reads the whole topic from its start.
type consumer struct {
	checkers []*checker
	fetchers []*fetcher
	running  sync.WaitGroup
}

func (s *stream) newConsumer() *consumer {
	c := &consumer{}
	for partition := range int32(s.partitions) {
		c.checkers = append(c.checkers, &checker{batches: s.batches, partition: partition, turns: map[int64]int32{}})
	}
	for _, from := range s.leaders {
		f := &fetcher{link: must(s.cluster.dial(from.address)), topic: s.topic, checkers: map[int32]*checker{}}
		if s.trimmed {
			f.logStart = func(partition int32) int64 { return s.logStarts()[partition].Offset }
		}
		for _, partition := range from.partitions {
			f.checkers[partition] = c.checkers[partition]
		}
		c.fetchers = append(c.fetchers, f)
	}
	return c
}

func (s *stream) logStarts() map[int32]kadm.ListedOffset {
	listed := must(kadm.NewClient(s.ordinary).ListStartOffsets(context.Background(), s.topic))
	return must(listed[s.topic], listed.Error())
}

// start has `seen` told of each batch, with the number of its leader.
func (c *consumer) start(seen func(leader int, from origin, at time.Time)) {
	for number, f := range c.fetchers {
		f.seen = func(from origin, at time.Time) { seen(number, from, at) }
		c.running.Go(f.run)
	}
}

func (c *consumer) await(written ledger) {
	for start, partition := time.Now(), 0; partition < len(c.checkers); {
		if next := c.checkers[partition].next.Load(); next >= written.ends[partition] {
			partition++
		} else if time.Sleep(time.Millisecond); time.Since(start) > patience {
			log.Fatalf("partition %d was read to %d of %d", partition, next, written.ends[partition])
		}
	}
}

// finish requires that what was read is what was acknowledged, at the acknowledged offsets, and adds it to the figures.
func (c *consumer) finish(written ledger, result figures) {
	for _, f := range c.fetchers {
		f.close()
	}
	c.running.Wait()
	for partition, follow := range c.checkers {
		if follow.next.Load() != written.ends[partition] || !follow.skipped && follow.digest != written.digests[partition] {
			log.Fatalf("partition %d does not hold what was acknowledged", partition)
		}
	}
	for _, f := range c.fetchers {
		result["fetches"] += float64(f.requests)
		result["records_read"] += float64(f.records)
		result["batch_bytes_read"] += float64(f.batchBytes)
	}
}

func (s *stream) read() figures {
	written, reader := s.ledger(), s.newConsumer()
	result := measure(s.servers, func() {
		reader.start(func(int, origin, time.Time) {})
		reader.await(written)
	})
	reader.finish(written, result)
	return result
}

// schedule gives the lanes their turns at a fixed rate.
type schedule struct {
	start time.Time
	rate  float64
	// How many requests each lane had sent before.
	before []int
}

func (s *schedule) due(lane, request int) time.Time {
	turn := (request-s.before[lane])*len(s.before) + lane
	return s.start.Add(time.Duration(float64(turn) / s.rate * float64(time.Second)))
}

// write ends when all is acknowledged, and read by every tail. At a fixed rate, a batch's latency counts from when it
// was due until a tail has it, so a stall shows in every batch that it holds up.
func (s *stream) write(o order, stopped *atomic.Bool) figures {
	var timetable atomic.Pointer[schedule]
	var latencies histogram
	before, tails := s.ledger(), make([]*consumer, o.Tails)
	for number := range tails {
		tails[number] = s.newConsumer()
		if o.Grouped {
			defer s.join(fmt.Sprintf("%s-%d", s.topic, number), tails[number].checkers)()
		}
		tails[number].start(func(leader int, from origin, at time.Time) {
			if plan := timetable.Load(); plan != nil {
				lane := s.firstLanes[from.producerID] + leader
				if request := s.lanes[lane].requestOf(from); request >= plan.before[lane] {
					latencies.add(at.Sub(plan.due(lane, request)))
				}
			}
		})
		tails[number].await(before)
	}

	var after ledger
	result := measure(s.servers, func() {
		plan := &schedule{start: time.Now(), rate: o.Rate}
		for _, l := range s.lanes {
			plan.before = append(plan.before, l.requests)
		}
		if o.Rate > 0 {
			timetable.Store(plan)
		}
		s.produce(o, plan, stopped)
		after = s.ledger()
		for _, tail := range tails {
			tail.await(after)
		}
	})
	for _, tail := range tails {
		tail.finish(after, result)
	}
	result["requests"] = float64(after.requests - before.requests)
	result["records"] = float64(after.records - before.records)
	result["batch_bytes"] = float64(after.batchBytes - before.batchBytes)
	if o.Rate > 0 && o.Tails > 0 {
		result["p50_seconds"], result["p99_seconds"] = latencies.seconds(0.5), latencies.seconds(0.99)
	}
	if s.trimmed {
		for _, start := range s.logStarts() {
			result["records_deleted"] += float64(start.Offset)
		}
	}
	return result
}

func (s *stream) produce(o order, plan *schedule, stopped *atomic.Bool) {
	end := plan.start.Add(time.Duration(o.Seconds * float64(time.Second)))
	var sent atomic.Int64
	s.inEachLane(func(number int, l *lane) {
		defer l.settle(0)
		check(l.conn.SetDeadline(time.Now().Add(patience)))
		clock := newAlarm()
		defer clock.file.Close()
		for !stopped.Load() && (o.Bytes == 0 || sent.Load() < o.Bytes) {
			l.settle(maxInFlight - 1)
			due := time.Now()
			if o.Rate > 0 {
				due = plan.due(number, l.requests)
			}
			if due.After(end) {
				return
			}
			clock.sleepUntil(due)
			sent.Add(l.send())
		}
	})
}
