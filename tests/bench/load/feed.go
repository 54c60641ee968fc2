package main

import (
	"flag"
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The most records that are unacknowledged.
const (
	bufferedMax      = 16 << 10
	pacedBufferedMax = 1 << 20
)

const (
	// At a fixed rate, the records that have come due are handed over this often.
	paceStep = 200 * time.Microsecond
	// At a fixed rate, the records of this first stretch are not timed.
	settling = time.Second

	untimed time.Duration = 0
	never   time.Duration = math.MaxInt64
)

var (
	duration  = flag.Duration("duration", 0, "how long to write")
	producers = flag.Int("producers", 0, "this many producers, with one record in flight each")
	clients   = flag.Int("clients", 1, "without -producers, this many share the records and the buffer")
	rate      = flag.Int64("rate", 0, "records a second, if not as many as possible")
	keyed     = flag.Bool("keyed", false, "give each record a key, and partition by its hash")
)

// A feed is the application: it hands records to its producers, which share one goroutine.
//
// At a fixed rate a record's key is when it was due, so a stall delays no measurement.
type feed struct {
	topic       topic
	layout      *layout
	poller      *poller
	producers   []*producer
	bufferedMax int
	request     []byte
	seed        maphash.Seed

	started, nextStep time.Duration
	mustStop          atomic.Bool
	isOver            bool

	written, acknowledged, requests, batches int64
	// From when each record was due until it was acknowledged, and until it was handed over.
	produce, late latencies
}

func newFeed(client *kgo.Client, topic topic) *feed {
	f := &feed{
		topic: topic, layout: newLayout(*keyed || *rate > 0), poller: newPoller(),
		bufferedMax: bufferedMax / *clients, seed: maphash.MakeSeed(),
	}
	if *rate > 0 {
		f.bufferedMax, f.produce, f.late = pacedBufferedMax, newLatencies(), newLatencies()
	}
	all := topic.partitions()
	if *producers == 0 {
		for range *clients {
			f.producers = append(f.producers, newProducer(f, newIdentity(client), all))
		}
	}
	for number := range *producers {
		f.bufferedMax = 1
		f.producers = append(f.producers, newProducer(f, newIdentity(client), all[number%len(all):][:1]))
	}
	return f
}

// run returns when the last record is acknowledged.
func (f *feed) run() {
	f.started = time.Since(began)
	for wake := f.advance(); !f.isOver || f.acknowledged < f.written; wake = f.advance() {
		f.poller.serve(min(wake-time.Since(began), time.Second))
	}
}

// advance wakes the producers whose time has come, and returns when the next one's does.
func (f *feed) advance() time.Duration {
	now, wake := time.Since(began), never
	for _, p := range f.producers {
		if p.wake <= now {
			p.advance()
		}
		wake = min(wake, p.wake)
	}
	return wake
}

// offer says how many records a producer is to take now, and when to ask again.
func (f *feed) offer(now time.Duration, buffered int) (count int, again time.Duration) {
	wanted, again := int64(f.bufferedMax-buffered), never
	if *rate > 0 {
		if now < f.nextStep {
			return 0, f.nextStep
		}
		due := int64(now-f.started)**rate/int64(time.Second) + 1
		wanted = min(wanted, due-f.written)
		f.nextStep = max(f.due(due), now+paceStep)
		again = f.nextStep
	}
	if *records > 0 {
		wanted = min(wanted, *records-f.written)
	}
	if f.isOver = f.mustStop.Load() || *records > 0 && f.written == *records; f.isOver {
		return 0, never
	}
	return int(wanted), again
}

// take returns the next record's key, and a number that chooses its partition.
func (f *feed) take(now time.Duration) (key int64, spread uint64) {
	number := f.written
	f.written++
	switch {
	case *keyed:
		return number, maphash.Comparable(f.seed, number)
	case *rate > 0 && f.due(number) >= f.started+settling:
		f.late = append(f.late, now-f.due(number))
		return int64(f.due(number)), uint64(number)
	default:
		return int64(untimed), uint64(number)
	}
}

func (f *feed) due(number int64) time.Duration {
	return f.started + time.Duration(number*int64(time.Second) / *rate)
}

// settle is told of the records that are acknowledged.
func (f *feed) settle(keys []int64, now time.Duration) {
	f.acknowledged += int64(len(keys))
	if *rate > 0 {
		for _, key := range keys {
			f.produce.add(time.Duration(key), now)
		}
	}
}
