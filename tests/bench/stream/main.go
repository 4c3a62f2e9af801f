// Command stream writes and reads records as cheaply as a client can, so that on a small machine the servers are what
// is measured. It speaks the protocol itself, as idempotent producers and as consumers with fetch sessions, and sends
// batches that it built beforehand.
//
// It obeys one line of JSON after another, answers each with a line of JSON, and exits 1 on any error from a broker or
// any difference between what it wrote and what it reads.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

type figures map[string]float64

type order struct {
	// One of the cases in main, or stop, which ends the write that runs and has no answer of its own.
	Do string
	// A write ends after so many seconds, or so many bytes sent.
	Seconds float64
	Bytes   int64
	// Requests a second over all producers. 0 is as fast as they are answered.
	Rate float64
	// Consumers that read while it writes, and whether each is a group's member and commits.
	Tails   int
	Grouped bool
	// Topics of so many partitions and replicas, for create.
	Topics, Partitions, Replicas int
	// The broker whose loss is awaited.
	Broker int32
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func readOrders(orders chan<- order, stopped *atomic.Bool) {
	defer close(orders)
	input := json.NewDecoder(os.Stdin)
	input.DisallowUnknownFields()
	for {
		var next order
		err := input.Decode(&next)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		stopped.Store(next.Do == "stop")
		if next.Do != "stop" {
			orders <- next
		}
	}
}

func main() {
	var form shape
	brokers := flag.String("brokers", "", "bootstrap addresses")
	authority := flag.String("authority", "", "a PEM file: speak TLS, and trust this authority")
	pids := flag.String("servers", "", "the processes whose CPU time and memory are measured")
	topic := flag.String("topic", "", "an existing topic, or the prefix of those to create")
	flag.IntVar(&form.producers, "producers", 1, "each has a connection to every leader")
	flag.IntVar(&form.valueBytes, "value", 1024, "bytes in a value")
	flag.IntVar(&form.keyBytes, "key", 0, "bytes in a key")
	flag.IntVar(&form.records, "batch", 1, "records in a batch")
	flag.IntVar(&form.spread, "spread", 1, "the most batches in a request, each for another partition")
	flag.StringVar(&form.codec, "codec", "none", "none, lz4 or zstd")
	trimmed := flag.Bool("trimmed", false, "retention may delete records before they are read")
	flag.Parse()
	if *brokers == "" || *topic == "" || *pids == "" {
		log.Fatal("usage: stream -brokers LIST -servers PIDS -topic NAME [flags]")
	}
	var servers []int
	for pid := range strings.SplitSeq(*pids, ",") {
		servers = append(servers, must(strconv.Atoi(pid)))
	}
	target := newCluster(strings.Split(*brokers, ","), *authority)

	var stopped atomic.Bool
	orders := make(chan order)
	go readOrders(orders, &stopped)
	var records *stream
	many := &sweep{cluster: target, prefix: *topic}
	for next := range orders {
		var result figures
		switch next.Do {
		case "connect":
			records, result = newStream(target, *topic, form, servers, *trimmed), figures{}
		case "write":
			result = records.write(next, &stopped)
		case "read":
			result = records.read()
		case "create":
			result = many.create(next)
		case "fail-over":
			result = many.failOver(next.Broker)
		case "await-replicas":
			result = many.awaitReplicas()
		case "verify":
			result = many.verify()
		default:
			log.Fatalf("no order is called %q", next.Do)
		}
		check(json.NewEncoder(os.Stdout).Encode(result))
	}
}
