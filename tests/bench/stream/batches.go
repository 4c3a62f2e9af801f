package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Where a batch's fields are.
const (
	lengthAt     = 8
	magicAt      = 16
	crcAt        = 17
	attributesAt = 21
	producerAt   = 43
	sequenceAt   = 53
	headerBytes  = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// shape is what producers send. It does not depend on how fast they are answered, so both products get the same.
type shape struct {
	producers, keyBytes, valueBytes, records, spread int
	codec                                            string
}

// body is a batch's records, encoded and compressed.
type body struct {
	bytes []byte
	crc   uint32
	// Multiplying a header's CRC by this moves it past the body.
	shift uint32
}

// batches makes each batch from a new header and one of a few bodies, without reading the body again.
type batches struct {
	bodies     []body
	records    int32
	attributes uint16
}

func newBatches(form shape) *batches {
	made := &batches{records: int32(form.records)}
	random := rand.NewChaCha8([32]byte{})
	// Both are primes, so that bodies do not repeat in step with partitions or requests.
	count := 251
	if form.records*form.valueBytes > 16<<10 {
		count = 7
	}
	for range count {
		encoded := encodeRecords(form, random)
		if form.codec != "none" {
			encoded, made.attributes = compress(form.codec, encoded)
		}
		made.bodies = append(made.bodies, body{encoded, crc32.Checksum(encoded, castagnoli), shiftPast(len(encoded))})
	}
	return made
}

func encodeRecords(form shape, random *rand.ChaCha8) []byte {
	noise := func(size int) []byte {
		filled := make([]byte, size)
		_, _ = random.Read(filled) // It never fails.
		return filled
	}
	var encoded []byte
	for delta := range form.records {
		// No attributes, and the batch's own timestamp.
		record := binary.AppendVarint([]byte{0, 0}, int64(delta))
		if form.keyBytes == 0 {
			record = binary.AppendVarint(record, -1)
		} else {
			record = append(binary.AppendVarint(record, int64(form.keyBytes)), noise(form.keyBytes)...)
		}
		record = binary.AppendVarint(record, int64(form.valueBytes))
		if form.codec == "none" {
			record = append(record, noise(form.valueBytes)...)
		} else {
			record = append(record, events(form.valueBytes, rand.New(random))...)
		}
		record = append(record, 0)
		encoded = append(binary.AppendVarint(encoded, int64(len(record))), record...)
	}
	return encoded
}

// events is text that compresses about as well as an application's JSON.
func events(size int, random *rand.Rand) []byte {
	kinds := []string{"viewed", "searched", "added_to_basket", "paid", "returned"}
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"id":"%016x","user":%d,"kind":%q,"page":"/products/%d","cents":%d,"currency":"EUR"}`,
			random.Uint64(), random.IntN(1e6), kinds[random.IntN(len(kinds))], random.IntN(5000), random.IntN(1e4))
	}
	return text[:size]
}

func compress(name string, plain []byte) ([]byte, uint16) {
	codec, known := map[string]kgo.CompressionCodec{"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}[name]
	if !known {
		log.Fatalf("no codec is called %q", name)
	}
	packed, kind := must(kgo.DefaultCompressor(codec)).Compress(new(bytes.Buffer), plain)
	return packed, uint16(kind)
}

// multiply is the product of two polynomials modulo that of CRC-32C, whose highest bit stands for 1.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

// shiftPast is x to the power of the bits in so many bytes.
func shiftPast(size int) uint32 {
	power := uint32(1 << 31)
	for square := uint32(1 << 23); size > 0; size, square = size>>1, multiply(square, square) {
		if size&1 == 1 {
			power = multiply(power, square)
		}
	}
	return power
}

// origin says which batch this is: a producer's number `turn` for a partition.
type origin struct {
	producerID int64
	partition  int32
	turn       int32
}

func (o origin) mix(offset int64) uint64 {
	mixed := (uint64(o.producerID)<<40 ^ uint64(o.partition)<<32 ^ uint64(o.turn)) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>29 ^ uint64(offset)) * 0xbf58476d1ce4e5b9
	return mixed ^ mixed>>32
}

func (b *batches) bodyOf(from origin) *body {
	return &b.bodies[from.mix(0)%uint64(len(b.bodies))]
}

// appendHeader appends what goes before the batch's body. A producer id of -1 is a producer without idempotence.
func (b *batches) appendHeader(out []byte, from origin, unixMilli int64) []byte {
	content, start, big := b.bodyOf(from), len(out), binary.BigEndian
	epoch, sequence := int16(0), from.turn*b.records
	if from.producerID < 0 {
		epoch, sequence = -1, -1
	}
	out = big.AppendUint64(out, 0)
	out = big.AppendUint32(out, uint32(headerBytes-lengthAt-4+len(content.bytes)))
	// No leader epoch, magic 2, and room for the CRC.
	out = append(out, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0)
	out = big.AppendUint16(out, b.attributes)
	out = big.AppendUint32(out, uint32(b.records-1))
	out = big.AppendUint64(big.AppendUint64(out, uint64(unixMilli)), uint64(unixMilli))
	out = big.AppendUint16(big.AppendUint64(out, uint64(from.producerID)), uint16(epoch))
	out = big.AppendUint32(big.AppendUint32(out, uint32(sequence)), uint32(b.records))
	big.PutUint32(out[start+crcAt:], content.crcAfter(out[start:]))
	return out
}

func (b *body) crcAfter(header []byte) uint32 {
	return multiply(crc32.Checksum(header[attributesAt:headerBytes], castagnoli), b.shift) ^ b.crc
}

// isIntact compares every byte of the records, and the rest of the header through its CRC.
func (b *batches) isIntact(batch []byte, from origin) bool {
	content := b.bodyOf(from)
	return batch[magicAt] == 2 && bytes.Equal(batch[headerBytes:], content.bytes) &&
		binary.BigEndian.Uint32(batch[crcAt:]) == content.crcAfter(batch)
}

// cutBatch splits off the first batch. A fetch may end inside one, and then there is none.
func cutBatch(data []byte) (batch, rest []byte) {
	if len(data) < headerBytes {
		return nil, nil
	}
	size := max(headerBytes, lengthAt+4+int(binary.BigEndian.Uint32(data[lengthAt:])))
	if size > len(data) {
		return nil, nil
	}
	return data[:size], data[size:]
}
