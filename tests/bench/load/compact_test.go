package main

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOnlyTheLastRecordOfEachKeyMaySurvive(t *testing.T) {
	// With one key, offsets 0 to 2 share it, 3 and 4 share another, and 5 has its own.
	ring, values := keyring{keys: 1, records: 3}, newPayloads(16)
	for _, offsets := range [][]int64{{2, 4, 5}, {1, 2, 4, 5}, {2, 3, 4, 5}, {4, 5}, {2, 5}} {
		left, sound := newSurvivors(ring, values), true
		for _, offset := range offsets {
			record := &kgo.Record{Offset: offset, Key: ring.bytesAt(offset), Value: values.at(0, offset)}
			sound = sound && left.check(record) == nil
		}
		if sound != slices.Equal(offsets, []int64{2, 4, 5}) {
			t.Errorf("%v: judged sound = %v", offsets, sound)
		}
	}
}
