package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	clientID        = "stream"
	produceVersion  = 11
	fetchVersion    = 12
	metadataVersion = 12
	// The longest that any one answer may take.
	patience       = 5 * time.Minute
	maxAnswerBytes = 256 << 20
)

type cluster struct {
	seeds []string
	tls   *tls.Config
}

func newCluster(seeds []string, authority string) cluster {
	if authority == "" {
		return cluster{seeds: seeds}
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(must(os.ReadFile(authority))) {
		log.Fatalf("%s holds no certificate", authority)
	}
	return cluster{seeds, &tls.Config{RootCAs: roots, DynamicRecordSizingDisabled: true}}
}

// ordinary is the library's own client, for what is not on the path of records.
func (c cluster) ordinary(extra ...kgo.Opt) *kgo.Client {
	settings := append(extra, kgo.SeedBrokers(c.seeds...), kgo.DisableClientMetrics())
	if c.tls != nil {
		settings = append(settings, kgo.DialTLSConfig(c.tls))
	}
	return must(kgo.NewClient(settings...))
}

// link is one connection. Every request on it has a flexible version.
type link struct {
	conn           net.Conn
	input          *bufio.Reader
	sent, answered int32
	out, in        []byte
}

func (c cluster) dial(address string) (*link, error) {
	var conn net.Conn
	var err error
	if c.tls == nil {
		conn, err = net.Dial("tcp", address)
	} else {
		conn, err = tls.Dial("tcp", address, c.tls)
	}
	if err != nil {
		return nil, err
	}
	return &link{conn: conn, input: bufio.NewReaderSize(conn, 16<<10)}, nil
}

// begin returns a request's header in a reused buffer, with room for its size.
func (l *link) begin(key, version int16) []byte {
	l.sent++
	out := append(l.out[:0], 0, 0, 0, 0)
	out = binary.BigEndian.AppendUint16(out, uint16(key))
	out = binary.BigEndian.AppendUint16(out, uint16(version))
	out = binary.BigEndian.AppendUint32(out, uint32(l.sent))
	out = binary.BigEndian.AppendUint16(out, uint16(len(clientID)))
	return append(append(out, clientID...), 0)
}

// receive reads the next answer, which is good until the one after it is read.
func (l *link) receive(answer kmsg.Response) error {
	prefix, err := l.input.Peek(4)
	if err != nil {
		return err
	}
	size := 4 + int(binary.BigEndian.Uint32(prefix))
	if size < 9 || size > maxAnswerBytes {
		return fmt.Errorf("an answer of %d bytes", size)
	}
	l.in = slices.Grow(l.in[:0], size)[:size]
	if _, err := io.ReadFull(l.input, l.in); err != nil {
		return err
	}
	l.answered++
	if int32(binary.BigEndian.Uint32(l.in[4:])) != l.answered || l.in[8] != 0 {
		return errors.New("an answer's header is not that of the next request")
	}
	return answer.ReadFrom(l.in[9:])
}

func (l *link) call(request kmsg.Request, answer kmsg.Response) error {
	l.out = request.AppendTo(l.begin(request.Key(), request.GetVersion()))
	binary.BigEndian.PutUint32(l.out, uint32(len(l.out)-4))
	if err := l.conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := l.conn.Write(l.out); err != nil {
		return err
	}
	answer.SetVersion(request.GetVersion())
	return l.receive(answer)
}

func (l *link) metadata(topics ...string) *kmsg.MetadataResponse {
	request := &kmsg.MetadataRequest{Version: metadataVersion, Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	var answer kmsg.MetadataResponse
	check(l.call(request, &answer))
	return &answer
}

func addresses(view *kmsg.MetadataResponse) map[int32]string {
	found := map[int32]string{}
	for _, broker := range view.Brokers {
		found[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	return found
}
