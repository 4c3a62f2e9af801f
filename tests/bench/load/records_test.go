package main

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCheckerAcceptsOnlyWhatWasWritten(t *testing.T) {
	values := newPayloads(16)
	// Each step is a record's offset, and the offset that its value was written for.
	for name, story := range map[string]struct {
		steps [][2]int64
		sound bool
	}{
		"intact":     {[][2]int64{{0, 0}, {1, 1}}, true},
		"gap":        {[][2]int64{{1, 1}}, false},
		"lost":       {[][2]int64{{0, 1}}, false},
		"duplicated": {[][2]int64{{0, 0}, {1, 0}}, false},
		"surplus":    {[][2]int64{{0, 0}, {1, 1}, {2, 2}}, false},
	} {
		follow := checker{values, 2, []int64{0}}
		sound := true
		for _, step := range story.steps {
			sound = sound && follow.check(&kgo.Record{Offset: step[0], Value: values.at(0, step[1])}) == nil
		}
		if sound != story.sound {
			t.Errorf("%s: judged sound = %v", name, sound)
		}
	}
}
