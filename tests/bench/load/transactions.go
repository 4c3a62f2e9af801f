package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// One transaction in so many is aborted, so that reading back proves something.
const abortEvery = 20

type transactor struct {
	client *kgo.Client
	number int
	begun  uint32
	// Of the transactions that committed: the commit call alone, and all from the first record on.
	commits, wholes []time.Duration
}

func isAborted(transaction uint32) bool { return transaction%abortEvery == abortEvery-1 }

// transact writes one record to every partition, and ends the transaction.
func (t *transactor) transact(ctx context.Context, o options) error {
	start := time.Now()
	if err := t.client.BeginTransaction(); err != nil {
		return err
	}
	records := make([]*kgo.Record, o.partitions)
	for partition := range records {
		value := make([]byte, o.size)
		binary.BigEndian.PutUint32(value, uint32(t.number))
		binary.BigEndian.PutUint32(value[4:], t.begun)
		records[partition] = &kgo.Record{Partition: int32(partition), Value: value}
	}
	if err := t.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	written, commits := time.Now(), !isAborted(t.begun)
	t.begun++
	err := t.client.EndTransaction(ctx, kgo.TransactionEndTry(commits))
	if commits {
		t.commits, t.wholes = append(t.commits, time.Since(written)), append(t.wholes, time.Since(start))
	}
	return err
}

// transactions has each of -members producers run one transaction after another.
func transactions(ctx context.Context, o options) (figures, error) {
	producers := make([]*transactor, o.members)
	for number := range producers {
		settings := []kgo.Opt{kgo.TransactionalID(fmt.Sprintf("%s-%d", o.group, number)), kgo.ProducerLinger(0)}
		if o.protocol == "classic" {
			// The last versions before KIP-890, as librdkafka and older clients send them.
			versions := kversion.Stable()
			versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
			versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
			versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
			settings = append(settings, kgo.MaxVersions(versions))
		}
		client, err := o.client(settings...)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		// The first transaction pays for connecting, and does not count.
		producers[number] = &transactor{client: client, number: number}
		if err := producers[number].transact(ctx, o); err != nil {
			return nil, err
		}
	}
	var running sync.WaitGroup
	failures, start := make([]error, len(producers)), time.Now()
	for number, producer := range producers {
		running.Go(func() {
			for failures[number] == nil && time.Since(start) < o.duration {
				failures[number] = producer.transact(ctx, o)
			}
		})
	}
	running.Wait()
	result := figures{"seconds": time.Since(start).Seconds()}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	var commits, wholes []time.Duration
	for _, producer := range producers {
		result["transactions"] += float64(producer.begun - 1)
		commits, wholes = append(commits, producer.commits[1:]...), append(wholes, producer.wholes[1:]...)
	}
	for name, times := range map[string][]time.Duration{"commit": commits, "whole": wholes} {
		slices.Sort(times)
		for _, percent := range []int{50, 99} {
			result[fmt.Sprintf("%s_p%d_seconds", name, percent)] = times[(len(times)-1)*percent/100].Seconds()
		}
	}
	return result, readCommitted(ctx, o, producers)
}

// readCommitted requires every partition to hold each committed transaction once and in order, and no other.
func readCommitted(ctx context.Context, o options, producers []*transactor) error {
	client, err := o.client(kgo.ConsumeTopics(o.topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	left, next := 0, map[[2]uint32]uint32{}
	for _, producer := range producers {
		left += len(producer.commits) * o.partitions
	}
	for left > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, record := range fetches.Records() {
			key := [2]uint32{uint32(record.Partition), binary.BigEndian.Uint32(record.Value)}
			if isAborted(next[key]) {
				next[key]++
			}
			if found := binary.BigEndian.Uint32(record.Value[4:]); found != next[key] {
				return fmt.Errorf("partition %d has transaction %d of producer %d in place of %d", key[0], found, key[1], next[key])
			}
			next[key]++
			left--
		}
	}
	return nil
}
