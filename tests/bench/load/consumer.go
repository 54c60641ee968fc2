package main

import (
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The limits are the Java consumer's defaults.
const (
	fetchVersion      = 17
	fetchWaitMs       = 500
	fetchBytesMin     = 1
	fetchBytesMax     = 50 << 20
	partitionBytesMax = 1 << 20
	readUncommitted   = 0
)

// A consumer reads a topic from its start. It fails if a batch is damaged, or if an offset or
// a producer's sequence number is skipped or repeated.
type consumer struct {
	topic   topic
	poller  *poller
	request []byte

	// By partition.
	next, highWatermarks []int64
	sequences            map[origin]uint32

	count    int64
	lastRead time.Duration
	// Nil unless the records' keys are the times at which they were due.
	endToEnd latencies
}

type origin struct{ producer, partition int64 }

// A session keeps one fetch in flight to a leader.
type session struct {
	*connection
	id, epoch int32
	// The partitions whose offsets the leader does not know.
	moved []int32
}

func startConsumer(topic topic) *consumer {
	c := &consumer{
		topic: topic, poller: newPoller(), sequences: map[origin]uint32{},
		next: make([]int64, len(topic.leaders)), highWatermarks: make([]int64, len(topic.leaders)),
	}
	for address, led := range topic.byLeader(topic.partitions()) {
		s := &session{moved: led}
		s.connection = c.poller.connect(address, func(body *kbin.Reader) {
			c.read(s, body)
			c.fetch(s)
		})
		c.fetch(s)
	}
	return c
}

// readUntil returns when it has read as many records as it is told, which may change meanwhile.
func (c *consumer) readUntil(expected func() int64) {
	for c.count < expected() {
		c.poller.serve(20 * time.Millisecond)
	}
	if c.count != expected() {
		log.Fatalf("read %d records, and %d were written", c.count, expected())
	}
	for partition, end := range c.highWatermarks {
		if end > c.next[partition] {
			log.Fatalf("partition %d has more records than were written", partition)
		}
	}
}

func (c *consumer) fetch(s *session) {
	out := s.begin(c.request, kmsg.Fetch, fetchVersion)
	out = kbin.AppendInt32(out, fetchWaitMs)
	out = kbin.AppendInt32(out, fetchBytesMin)
	out = kbin.AppendInt32(out, fetchBytesMax)
	out = kbin.AppendInt8(out, readUncommitted)
	out = kbin.AppendInt32(out, s.id)
	out = kbin.AppendInt32(out, s.epoch)
	out = kbin.AppendCompactArrayLen(out, min(len(s.moved), 1))
	if len(s.moved) > 0 {
		out = kbin.AppendUuid(out, c.topic.id)
		out = kbin.AppendCompactArrayLen(out, len(s.moved))
		for _, partition := range s.moved {
			out = kbin.AppendInt32(out, partition)
			out = kbin.AppendInt32(out, c.topic.leaders[partition].epoch)
			out = kbin.AppendInt64(out, c.next[partition])
			out = kbin.AppendInt32(out, -1) // The last fetched epoch and
			out = kbin.AppendInt64(out, -1) // the log start offset are for followers.
			out = kbin.AppendInt32(out, partitionBytesMax)
			out = append(out, noTags)
		}
		out = append(out, noTags)
	}
	out = kbin.AppendCompactArrayLen(out, 0) // No partitions to forget.
	out = kbin.AppendCompactString(out, "")  // No rack.
	c.request = append(out, noTags)
	s.send(c.request)
	s.epoch, s.moved = s.epoch+1, s.moved[:0]
}

func (c *consumer) read(s *session, body *kbin.Reader) {
	now := time.Since(began)
	body.Int32() // The throttle time.
	checkCode(body.Int16())
	if s.id = body.Int32(); s.id == 0 {
		log.Fatal("a broker opened no fetch session")
	}
	for range body.CompactArrayLen() {
		body.Uuid()
		for range body.CompactArrayLen() {
			partition := body.Int32()
			checkCode(body.Int16())
			c.highWatermarks[partition] = body.Int64()
			body.Span(2 * 8)       // The last stable offset and the log start offset.
			body.CompactArrayLen() // No aborted transactions.
			body.Int32()           // The preferred replica.
			if count := c.verify(partition, body.CompactNullableBytes(), now); count > 0 {
				c.count, c.lastRead = c.count+count, now
				s.moved = append(s.moved, partition)
			}
			kmsg.SkipTags(body)
		}
		kmsg.SkipTags(body)
	}
}

// verify returns how many records the partition has moved on by.
func (c *consumer) verify(partition int32, batches []byte, now time.Duration) int64 {
	before := c.next[partition]
	for batch, rest := cutBatch(batches); batch != nil; batch, rest = cutBatch(rest) {
		count, from := batch.verify(c.next[partition]), origin{batch.producer(), int64(partition)}
		if sequence := batch.field(sequenceAt); sequence != c.sequences[from] {
			log.Fatalf("read sequence number %d where %d was next", sequence, c.sequences[from])
		}
		c.next[partition] += count
		c.sequences[from] += uint32(count)
		if c.endToEnd != nil {
			for key := range batch.keys {
				c.endToEnd.add(time.Duration(key), now)
			}
		}
	}
	return c.next[partition] - before
}
