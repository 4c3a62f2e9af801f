package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// groups times how long all groups take to share out the topic, and then counts their commits.
func groups(ctx context.Context, o options) (figures, error) {
	start := time.Now()
	var members []*member
	for i := range o.groups * o.members {
		joined, err := join(o, fmt.Sprintf("%s-%d", o.group, i/o.members))
		if err != nil {
			return nil, err
		}
		members = append(members, joined)
	}
	defer each(members, func(m *member) error { m.client.Close(); return nil })
	for first := 0; first < len(members); first += o.members {
		awaitEvenShares(members[first:first+o.members], o.partitions)
	}
	stable := time.Since(start)
	if err := requireProtocol(ctx, members[0], o.protocol); err != nil {
		return nil, err
	}

	var commits atomic.Int64
	start = time.Now()
	err := each(members, func(m *member) error {
		for owned := m.partitions(); time.Since(start) < o.duration; commits.Add(1) {
			if len(owned) == 0 {
				return fmt.Errorf("%s did not stay stable", m.group)
			}
			if err := m.advance(ctx, owned[0]); err != nil {
				return err
			}
		}
		return nil
	})
	result := figures{
		"stable_seconds": stable.Seconds(),
		"commit_seconds": time.Since(start).Seconds(),
		"commits":        float64(commits.Load()),
	}
	return result, errors.Join(err, each(members, func(m *member) error { return m.verify(ctx) }))
}

// awaitEvenShares returns when every partition has one owner and all members own equally many.
func awaitEvenShares(members []*member, partitions int) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		even, covered := true, map[int32]bool{}
		for _, m := range members {
			owned := m.partitions()
			even = even && len(owned) == partitions/len(members)
			for _, partition := range owned {
				covered[partition] = true
			}
		}
		if even && len(covered) == partitions {
			return
		}
	}
}

// requireProtocol catches the client's silent fallback from KIP-848 to the classic protocol.
func requireProtocol(ctx context.Context, m *member, protocol string) error {
	listed, err := kadm.NewClient(m.client).ListGroupsByType(ctx, []string{protocol})
	if _, found := listed[m.group]; err == nil && !found {
		return fmt.Errorf("%s does not use the %s protocol", m.group, protocol)
	}
	return err
}

// each runs the action for all members at once, and returns one of their errors.
func each(members []*member, action func(*member) error) error {
	var running sync.WaitGroup
	failures := make(chan error, len(members))
	for _, m := range members {
		running.Go(func() {
			if err := action(m); err != nil {
				failures <- err
			}
		})
	}
	running.Wait()
	close(failures)
	return <-failures
}
