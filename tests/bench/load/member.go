package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The same for both protocols: the benchmark's properties give this interval to KIP-848 members.
const heartbeatInterval = 500 * time.Millisecond

// member is a group member that commits and never fetches, so only its coordinator works.
type member struct {
	client *kgo.Client
	group  string
	topic  string
	// The last acknowledged commit of each partition. Only the committing goroutine touches it.
	commits map[int32]int64

	mutex sync.Mutex
	owned map[int32]bool
}

func join(o options, group string) (*member, error) {
	m := &member{group: group, topic: o.topic, commits: map[int32]int64{}, owned: map[int32]bool{}}
	settings := []kgo.Opt{
		kgo.ConsumerGroup(group),
		kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.OnPartitionsAssigned(m.track(true)),
		kgo.OnPartitionsRevoked(m.track(false)),
		kgo.OnPartitionsLost(m.track(false)),
		kgo.ConsumeTopics(o.topic),
		// An exact start needs no ListOffsets request.
		kgo.ConsumeStartOffset(kgo.NewOffset().At(0)),
	}
	if o.protocol == "consumer" {
		settings = append(settings, kgo.ServerSideBalancer())
	}
	var err error
	if m.client, err = o.client(settings...); err != nil {
		return nil, err
	}
	m.client.PauseFetchTopics(o.topic)
	return m, nil
}

func (m *member) track(owns bool) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		for _, partition := range changed[m.topic] {
			if owns {
				m.owned[partition] = true
			} else {
				delete(m.owned, partition)
			}
		}
	}
}

func (m *member) partitions() []int32 {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Collect(maps.Keys(m.owned))
}

// advance commits the partition's next offset.
func (m *member) advance(ctx context.Context, partition int32) error {
	next := m.commits[partition] + 1
	offsets := map[string]map[int32]kgo.EpochOffset{m.topic: {partition: {Epoch: -1, Offset: next}}}
	outcome := errors.New("the answer left out the partition")
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, answer *kmsg.OffsetCommitResponse, err error) {
		if err != nil {
			outcome = err
		} else if len(answer.Topics) == 1 && len(answer.Topics[0].Partitions) == 1 {
			outcome = kerr.ErrorForCode(answer.Topics[0].Partitions[0].ErrorCode)
		}
	})
	if outcome == nil {
		m.commits[partition] = next
	}
	return outcome
}

var errCommitLost = errors.New("an acknowledged commit is lost")

// verify fails with errCommitLost if the coordinator is behind an acknowledged commit.
func (m *member) verify(ctx context.Context) error {
	stored, err := kadm.NewClient(m.client).FetchOffsets(ctx, m.group)
	if err := errors.Join(err, stored.Error()); err != nil {
		return err
	}
	for partition, offset := range m.commits {
		if found, _ := stored.Lookup(m.topic, partition); found.At < offset {
			return fmt.Errorf("%w: %s partition %d is at %d, not %d", errCommitLost, m.group, partition, found.At, offset)
		}
	}
	return nil
}
