package main

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// cpuSeconds is the user and system time of all threads of these processes, to the nanosecond.
func cpuSeconds(pids ...int) (sum float64) {
	for _, pid := range pids {
		// What clock_getcpuclockid returns.
		clock := int32(^pid<<3 | 2)
		var spent unix.Timespec
		check(unix.ClockGettime(clock, &spent))
		sum += float64(spent.Nano()) / 1e9
	}
	return sum
}

func residentBytes(pids []int) (sum float64) {
	for _, pid := range pids {
		var mapped, resident int
		must(fmt.Sscan(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)))), &mapped, &resident))
		sum += float64(resident * os.Getpagesize())
	}
	return sum
}

// measure runs the work, and says what it cost the servers and this client. Memory is the highest of ten looks a second.
func measure(servers []int, work func()) figures {
	done, peak := make(chan struct{}), make(chan float64)
	go func() {
		for highest, ticks := 0.0, time.Tick(100*time.Millisecond); ; {
			select {
			case <-ticks:
				highest = max(highest, residentBytes(servers))
			case <-done:
				peak <- max(highest, residentBytes(servers))
				return
			}
		}
	}()
	start, theirs, ours := time.Now(), cpuSeconds(servers...), cpuSeconds(os.Getpid())
	work()
	result := figures{
		"seconds":            time.Since(start).Seconds(),
		"server_cpu_seconds": cpuSeconds(servers...) - theirs,
		"client_cpu_seconds": cpuSeconds(os.Getpid()) - ours,
	}
	close(done)
	result["resident_bytes"] = <-peak
	return result
}

const bucketGrowth = 1.01

// histogram counts times from a microsecond to an hour, to within 1%.
type histogram [2300]atomic.Int64

func (h *histogram) add(took time.Duration) {
	bucket := math.Ceil(math.Log(max(1, took.Seconds()*1e6)) / math.Log(bucketGrowth))
	h[min(int(bucket), len(h)-1)].Add(1)
}

// seconds is the time within which this share of all lies.
func (h *histogram) seconds(share float64) float64 {
	var total int64
	for i := range h {
		total += h[i].Load()
	}
	bucket := 0
	for left := int64(math.Ceil(share*float64(total))) - h[0].Load(); left > 0; left -= h[bucket].Load() {
		bucket++
	}
	return math.Pow(bucketGrowth, float64(bucket)) / 1e6
}

// alarm wakes a goroutine on time. Go's own timers round up to a millisecond, which would count as latency.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() alarm {
	descriptor := must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	return alarm{descriptor, os.NewFile(uintptr(descriptor), "alarm")}
}

func (a alarm) sleepUntil(due time.Time) {
	if wait := time.Until(due); wait > 0 {
		check(unix.TimerfdSettime(a.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
		var expirations [8]byte
		must(a.file.Read(expirations[:]))
	}
}
