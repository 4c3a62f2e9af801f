package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const commitInterval = time.Second

// join makes a consumer the one member of a group, which commits its positions. The library keeps the membership, and
// fetches nothing. What is returned commits once more, checks what the coordinator holds, and leaves.
func (s *stream) join(group string, checkers []*checker) (leave func()) {
	assigned := make(chan struct{})
	announce := sync.OnceFunc(func() { close(assigned) })
	client := s.cluster.ordinary(
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(s.topic),
		kgo.DisableAutoCommit(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.RequestRetries(1000),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { announce() }),
	)
	client.PauseFetchTopics(s.topic)
	select {
	case <-assigned:
	case <-time.After(patience):
		log.Fatalf("%s was assigned nothing", group)
	}

	commit := func() {
		positions := map[int32]kgo.EpochOffset{}
		for _, follow := range checkers {
			positions[follow.partition] = kgo.EpochOffset{Epoch: -1, Offset: follow.next.Load()}
		}
		client.CommitOffsetsSync(context.Background(), map[string]map[int32]kgo.EpochOffset{s.topic: positions},
			func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, answer *kmsg.OffsetCommitResponse, err error) {
				check(err)
				for _, result := range answer.Topics[0].Partitions {
					check(kerr.ErrorForCode(result.ErrorCode))
				}
			})
	}
	done := make(chan struct{})
	go func() {
		for ticks := time.Tick(commitInterval); ; {
			select {
			case <-ticks:
				commit()
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		commit()
		stored := must(kadm.NewClient(client).FetchOffsets(context.Background(), group))
		for _, follow := range checkers {
			if found, _ := stored.Lookup(s.topic, follow.partition); found.At != follow.next.Load() {
				log.Fatalf("%s is at %d of partition %d, not %d", group, found.At, follow.partition, follow.next.Load())
			}
		}
		client.Close()
	}
}
