// Command goworker puts franz-go and sarama behind the line protocol that
// compat/support/workers.py describes. Its first argument names the library.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type job struct {
	brokers  []string
	topic    string
	settings map[string]string
}

type pair struct{ key, value string }

func (j job) duration(setting string) time.Duration {
	duration, err := time.ParseDuration(j.settings[setting] + "ms")
	if err != nil {
		log.Fatalf("%s: %v", setting, err)
	}
	return duration
}

func readPairs() []pair {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	var pairs []pair
	for line := range strings.Lines(string(input)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		pairs = append(pairs, pair{key, value})
	}
	return pairs
}

func report(partition int32, offset int64, value []byte) {
	if value == nil {
		value = []byte("null")
	}
	fmt.Printf("%d %d %s\n", partition, offset, value)
}

func main() {
	modes := map[string]func(context.Context, job) error{
		"franz-go produce":  franzProduce,
		"franz-go consume":  franzConsume,
		"franz-go transact": franzTransact,
		"sarama produce":    saramaProduce,
		"sarama consume":    saramaConsume,
	}
	if len(os.Args) < 5 || modes[os.Args[1]+" "+os.Args[2]] == nil {
		log.Fatal("usage: goworker franz-go|sarama produce|consume|transact BOOTSTRAP TOPIC [KEY=VALUE]...")
	}
	work := job{strings.Split(os.Args[3], ","), os.Args[4], map[string]string{}}
	for _, setting := range os.Args[5:] {
		key, value, _ := strings.Cut(setting, "=")
		work.settings[key] = value
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := modes[os.Args[1]+" "+os.Args[2]](ctx, work); err != nil {
		log.Fatal(err)
	}
}
