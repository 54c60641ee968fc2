package main

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Where a record batch has its fields.
const (
	lengthAt     = 8
	epochAt      = 12
	checksumAt   = 17
	attributesAt = 21
	lastDeltaAt  = 23
	producerAt   = 43
	sequenceAt   = 53
	countAt      = 57
	recordsAt    = 61
)

const (
	magic    = 2
	keyBytes = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A layout writes batches of records that differ only in their keys.
type layout struct {
	hasKeys bool
	// What follows a record's key: the value, and no headers.
	tail []byte
	// For each place in a batch, what comes before the record's key.
	heads [][]byte
	// The size of a batch, by its count of records.
	sizes []int
}

func newLayout(hasKeys bool) *layout {
	value := make([]byte, *valueBytes)
	must(rand.Read(value))
	l := &layout{hasKeys: hasKeys, sizes: []int{recordsAt}}
	l.tail = append(kbin.AppendVarintBytes(nil, value), 0)
	keyLength := -1
	if hasKeys {
		keyLength = keyBytes
	}
	for place := 0; ; place++ {
		fields := []byte{0, 0} // No attributes, and the batch's timestamp.
		fields = kbin.AppendVarint(fields, int32(place))
		fields = kbin.AppendVarint(fields, int32(keyLength))
		rest := max(keyLength, 0) + len(l.tail)
		head := append(kbin.AppendVarint(nil, int32(len(fields)+rest)), fields...)
		size := l.sizes[place] + len(head) + rest
		if size > *batchBytes && place > 0 {
			return l
		}
		l.heads, l.sizes = append(l.heads, head), append(l.sizes, size)
	}
}

// capacity is how many records fill a batch.
func (l *layout) capacity() int {
	return len(l.heads)
}

// appendBatch writes a batch, and its size before it as a request has that.
func (l *layout) appendBatch(out []byte, from identity, sequence int32, keys []int64) []byte {
	size, timestamp := l.sizes[len(keys)], time.Now().UnixMilli()
	out = kbin.AppendCompactArrayLen(out, size)
	start := len(out)
	out = kbin.AppendInt64(out, 0) // The base offset.
	out = kbin.AppendInt32(out, int32(size-epochAt))
	out = kbin.AppendInt32(out, -1)            // The leader epoch.
	out = append(out, magic, 0, 0, 0, 0, 0, 0) // Room for the checksum, and no attributes.
	out = kbin.AppendInt32(out, int32(len(keys)-1))
	out = kbin.AppendInt64(out, timestamp)
	out = kbin.AppendInt64(out, timestamp)
	out = kbin.AppendInt64(out, from.id)
	out = kbin.AppendInt16(out, from.epoch)
	out = kbin.AppendInt32(out, sequence)
	out = kbin.AppendInt32(out, int32(len(keys)))
	for place, key := range keys {
		out = append(out, l.heads[place]...)
		if l.hasKeys {
			out = binary.BigEndian.AppendUint64(out, uint64(key))
		}
		out = append(out, l.tail...)
	}
	binary.BigEndian.PutUint32(out[start+checksumAt:], batch(out[start:]).checksum())
	return out
}

type batch []byte

// cutBatch returns nil if there is no whole batch. A response may end with a part of one.
func cutBatch(data []byte) (first batch, rest []byte) {
	if len(data) < recordsAt {
		return nil, nil
	}
	size := epochAt + int(batch(data).field(lengthAt))
	if len(data) < size {
		return nil, nil
	}
	return data[:size], data[size:]
}

// verify returns how many records the batch has, if it is intact and begins at that offset.
func (b batch) verify(offset int64) int64 {
	if base := int64(binary.BigEndian.Uint64(b)); base != offset {
		log.Fatalf("read offset %d where %d was next", base, offset)
	}
	if b.field(checksumAt) != b.checksum() || b.field(countAt) != b.field(lastDeltaAt)+1 {
		log.Fatalf("the batch at offset %d is damaged", offset)
	}
	return int64(b.field(countAt))
}

// keys yields those that the records have.
func (b batch) keys(yield func(int64) bool) {
	records := kbin.Reader{Src: b[recordsAt:]}
	for range b.field(countAt) {
		record := kbin.Reader{Src: records.VarintBytes()}
		record.Int8()    // The attributes.
		record.Varlong() // The timestamp.
		record.Varint()  // The offset.
		if record.Varint() == keyBytes && !yield(record.Int64()) {
			return
		}
	}
}

func (b batch) producer() int64 {
	return int64(binary.BigEndian.Uint64(b[producerAt:]))
}

func (b batch) field(at int) uint32 {
	return binary.BigEndian.Uint32(b[at:])
}

func (b batch) checksum() uint32 {
	return crc32.Checksum(b[attributesAt:], castagnoli)
}
