// Command load is the one client that drives both products. Each mode prints its
// result as a line of JSON, and exits 1 if what it reads back is not what it wrote.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type options struct {
	brokers    string
	topic      string
	partitions int
	records    int
	size       int
	group      string
	groups     int
	members    int
	protocol   string
	duration   time.Duration
	keys       int
	rate       int
	linger     time.Duration
	clientID   string
}

type figures map[string]float64

// client adds to the settings that every mode shares.
func (o options) client(extra ...kgo.Opt) (*kgo.Client, error) {
	shared := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(o.brokers, ",")...),
		kgo.ClientID(o.clientID),
		kgo.DefaultProduceTopic(o.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.DisableClientMetrics(),
		// With the default pauses, a recovery time would measure the client.
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.MetadataMinAge(20 * time.Millisecond),
	}
	return kgo.NewClient(append(shared, extra...)...)
}

func emit(result figures) {
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}

func main() {
	var o options
	flag.StringVar(&o.brokers, "brokers", "", "bootstrap addresses")
	flag.StringVar(&o.topic, "topic", "", "an existing topic")
	flag.IntVar(&o.partitions, "partitions", 1, "how many partitions the topic has")
	flag.IntVar(&o.records, "records", 0, "records for each partition")
	flag.IntVar(&o.size, "size", 1024, "bytes in a record, at least 8")
	flag.StringVar(&o.group, "group", "", "group id, or the prefix of many")
	flag.IntVar(&o.groups, "groups", 1, "how many groups")
	flag.IntVar(&o.members, "members", 1, "members of each group")
	flag.StringVar(&o.protocol, "protocol", "classic", "classic, or else the newer protocol of groups or transactions")
	flag.DurationVar(&o.duration, "duration", time.Second, "how long to commit, or to write at a rate")
	flag.IntVar(&o.keys, "keys", 0, "how many different keys the records have")
	flag.IntVar(&o.rate, "rate", 0, "records a second, over all partitions")
	flag.DurationVar(&o.linger, "linger", 0, "how long a paced record may wait for others")
	flag.StringVar(&o.clientID, "client", "kgo", "the client id")
	deadline := flag.Duration("deadline", 10*time.Minute, "when to give up")
	flag.Parse()
	time.AfterFunc(*deadline, func() { log.Fatal("deadline passed") })

	mode := map[string]func(context.Context, options) (figures, error){
		"produce":        produce,
		"compact":        compact,
		"paced":          paced,
		"flood":          flood,
		"drain":          drain,
		"groups":         groups,
		"transactions":   transactions,
		"steady-writes":  steadyWrites,
		"steady-commits": steadyCommits,
	}[flag.Arg(0)]
	if mode == nil || o.brokers == "" {
		log.Fatal("usage: load -brokers LIST [flags] produce|compact|paced|flood|drain|groups|transactions|steady-writes|steady-commits")
	}
	result, err := mode(context.Background(), o)
	if err != nil {
		log.Fatal(err)
	}
	emit(result)
}
