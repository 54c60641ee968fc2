package main

import (
	"flag"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	produceVersion   = 13
	produceTimeoutMs = 30_000
	acksAll          = -1
	inFlightMax      = 5
)

var linger = flag.Duration("linger", 0, "how long a batch waits to be filled")

// A producer is idempotent, and batches as Kafka's clients do. A leader gets a request once one
// of its partitions has a full batch or has lingered, with a batch for each that has records.
//
// It buffers only the records' keys, and lays out a batch when it sends it.
type producer struct {
	*feed
	identity identity
	queues   []*queue
	senders  []*sender
	buffered int
	// When it next has something to do, unless a response comes first.
	wake time.Duration
}

// A queue holds one partition's unacknowledged records.
type queue struct {
	partition int32
	keys      []int64
	// How many of them are in flight.
	sent     int
	sequence int32
	// The record counts of the batches in flight.
	batches []int
	// When the oldest unsent batch began to linger.
	since time.Duration
}

func (q *queue) unsent() int {
	return len(q.keys) - q.sent
}

// A sender has the queues of one leader.
type sender struct {
	*connection
	queues []*queue
}

func newProducer(feed *feed, identity identity, partitions []int32) *producer {
	p := &producer{feed: feed, identity: identity}
	byPartition := map[int32]*queue{}
	for _, partition := range partitions {
		byPartition[partition] = &queue{partition: partition}
		p.queues = append(p.queues, byPartition[partition])
	}
	for address, led := range feed.topic.byLeader(partitions) {
		s := new(sender)
		for _, partition := range led {
			s.queues = append(s.queues, byPartition[partition])
		}
		s.connection = feed.poller.connect(address, func(body *kbin.Reader) {
			p.acknowledge(body, byPartition)
			p.advance()
		})
		p.senders = append(p.senders, s)
	}
	return p
}

// advance takes the records that the feed has for it, and sends what is ready.
func (p *producer) advance() {
	now := time.Since(began)
	var count int
	count, p.wake = p.offer(now, p.buffered)
	for range count {
		key, spread := p.take(now)
		q := p.queues[spread%uint64(len(p.queues))]
		if q.unsent() == 0 {
			q.since = now
		}
		q.keys = append(q.keys, key)
	}
	p.buffered += count

	for _, s := range p.senders {
		for s.inFlight() < inFlightMax {
			if ready := p.readyAt(s); ready > now {
				p.wake = min(p.wake, ready)
				break
			}
			p.send(s, now)
		}
	}
}

func (p *producer) readyAt(s *sender) time.Duration {
	ready := never
	for _, q := range s.queues {
		if q.unsent() == 0 {
			continue
		}
		if q.unsent() >= p.layout.capacity() || p.isOver {
			return 0
		}
		ready = min(ready, q.since+*linger)
	}
	return ready
}

func (p *producer) send(s *sender, now time.Duration) {
	batches := 0
	for _, q := range s.queues {
		batches += min(q.unsent(), 1)
	}
	out := s.begin(p.request, kmsg.Produce, produceVersion)
	out = kbin.AppendCompactNullableString(out, nil) // No transactional id.
	out = kbin.AppendInt16(out, acksAll)
	out = kbin.AppendInt32(out, produceTimeoutMs)
	out = kbin.AppendCompactArrayLen(out, 1)
	out = kbin.AppendUuid(out, p.topic.id)
	out = kbin.AppendCompactArrayLen(out, batches)
	for _, q := range s.queues {
		count := min(q.unsent(), p.layout.capacity())
		if count == 0 {
			continue
		}
		out = kbin.AppendInt32(out, q.partition)
		out = p.layout.appendBatch(out, p.identity, q.sequence, q.keys[q.sent:][:count])
		out = append(out, noTags)
		q.sent += count
		q.sequence += int32(count)
		q.batches, q.since = append(q.batches, count), now
	}
	p.request = append(out, noTags, noTags)
	s.send(p.request)
	p.requests++
	p.batches += int64(batches)
}

func (p *producer) acknowledge(body *kbin.Reader, queues map[int32]*queue) {
	now := time.Since(began)
	if topics := body.CompactArrayLen(); topics != 1 {
		log.Fatalf("a write to one topic was answered for %d", topics)
	}
	body.Uuid()
	for range body.CompactArrayLen() {
		q := queues[body.Int32()]
		checkCode(body.Int16())
		body.Span(3 * 8)            // The base offset, the append time and the log start offset.
		body.CompactArrayLen()      // No records' errors.
		body.CompactNullableBytes() // No message.
		kmsg.SkipTags(body)

		count := q.batches[0]
		p.settle(q.keys[:count], now)
		q.keys, q.batches = dropFirst(q.keys, count), dropFirst(q.batches, 1)
		q.sent -= count
		p.buffered -= count
	}
}
