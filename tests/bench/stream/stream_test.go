package main

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"
	"time"
)

var small = shape{keyBytes: 4, valueBytes: 20, records: 3, codec: "none"}

func stored(made *batches, turn int32, offset int64) []byte {
	from := origin{7, 0, turn}
	batch := append(made.appendHeader(nil, from, 1), made.bodyOf(from).bytes...)
	binary.BigEndian.PutUint64(batch, uint64(offset))
	return batch
}

func TestTheCombinedChecksumIsThatOfTheWholeBatch(t *testing.T) {
	for _, form := range []shape{small, {valueBytes: 1024, records: 50, codec: "lz4"}} {
		batch := stored(newBatches(form), 5, 0)
		if binary.BigEndian.Uint32(batch[crcAt:]) != crc32.Checksum(batch[attributesAt:], castagnoli) {
			t.Errorf("%+v: the CRC is wrong", form)
		}
	}
}

func TestCheckerAcceptsOnlyWhatWasWritten(t *testing.T) {
	made := newBatches(small)
	accepts := func(log ...[]byte) bool {
		follow := &checker{batches: made, turns: map[int64]int32{}}
		for _, batch := range log {
			if _, err := follow.check(batch); err != nil {
				return false
			}
		}
		return true
	}
	if !accepts(stored(made, 0, 0), stored(made, 1, 3)) {
		t.Error("an intact log is refused")
	}
	for name, second := range map[string][]byte{
		"gap": stored(made, 1, 6), "lost": stored(made, 2, 3), "duplicated": stored(made, 0, 3),
	} {
		if accepts(stored(made, 0, 0), second) {
			t.Errorf("%s: accepted", name)
		}
	}
	for at := magicAt; at < len(stored(made, 0, 0)); at++ {
		damaged := stored(made, 0, 0)
		if damaged[at] ^= 1; accepts(damaged) {
			t.Errorf("a change to byte %d is accepted", at)
		}
	}
}

func TestABatchIsTracedToItsRequest(t *testing.T) {
	l := &lane{partitions: []int32{1, 4, 7}, spread: 2}
	for number := range 20 {
		if found := l.requestOf(l.originOf(number)); found != number/2 {
			t.Errorf("batch %d is traced to request %d", number, found)
		}
	}
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	var times histogram
	for ms := range 1000 {
		times.add(time.Duration(ms+1) * time.Millisecond)
	}
	for _, share := range []float64{0.5, 0.99} {
		if found := times.seconds(share); math.Abs(found/share-1) > 0.01 {
			t.Errorf("%v of the times lie within %v s", share, found)
		}
	}
}
