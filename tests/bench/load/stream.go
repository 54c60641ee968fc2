package main

import (
	"encoding/json"
	"flag"
	"log"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	earlier        = flag.Int64("earlier", 0, "how many records earlier streams wrote to the topic")
	backlog        = flag.String("backlog", "", "a topic to read from its start, again and again, while writing")
	backlogRecords = flag.Int64("backlog-records", 0, "how many records a stream wrote to that topic")
)

// began is the zero of the times that records carry.
var began = time.Now()

type streamResult struct {
	Records  int64     `json:"records"`
	Batches  int64     `json:"batches"`
	Requests int64     `json:"requests"`
	Seconds  float64   `json:"seconds"`
	CPU      float64   `json:"cpu_s"`
	Produce  latencies `json:"produce"`
	EndToEnd latencies `json:"end_to_end"`
	// The part of those latencies that passed before the load had woken up.
	Late    latencies `json:"late"`
	Backlog float64   `json:"backlog_s"`
}

// stream writes to a topic that `create` has made, while a consumer verifies the records.
func stream() any {
	if *rate > 0 && (*keyed || *producers > 0 || *clients > 1) {
		log.Fatal("a stream with -rate has one producer, and its own keys")
	}
	client := connect()
	var old topic
	if *backlog != "" {
		old = describe(client, *backlog)
	}
	topic := describe(client, topicNames()[0])
	feed := newFeed(client, topic)
	client.Close()

	// From here on there is next to no garbage. Each poller keeps a processor while it waits.
	debug.SetGCPercent(-1)
	runtime.GOMAXPROCS(4)

	var expected atomic.Int64
	held := topic.held(*earlier)
	expected.Store(held)
	consumer := startConsumer(topic)
	consumer.readUntil(expected.Load)
	if *rate > 0 {
		consumer.endToEnd = newLatencies()
	}

	var running sync.WaitGroup
	var result streamResult
	cpuBefore := processorTime(syscall.RUSAGE_SELF)
	expected.Store(math.MaxInt64)
	running.Go(func() { consumer.readUntil(expected.Load) })
	if *backlog != "" {
		running.Go(func() {
			result.Backlog = readBacklog(old).Seconds()
			feed.mustStop.Store(true)
		})
	} else if *duration > 0 {
		time.AfterFunc(*duration, func() { feed.mustStop.Store(true) })
	}
	feed.run()
	lastAcknowledged := time.Since(began)
	expected.Store(held + feed.written)
	running.Wait()

	result.Records, result.Batches, result.Requests = feed.written, feed.batches, feed.requests
	result.Seconds = (max(lastAcknowledged, consumer.lastRead) - feed.started).Seconds()
	result.CPU = (processorTime(syscall.RUSAGE_SELF) - cpuBefore).Seconds()
	result.Produce, result.EndToEnd, result.Late = feed.produce, consumer.endToEnd, feed.late
	return result
}

// readBacklog starts one consumer after another, and returns how long each took on average.
func readBacklog(topic topic) time.Duration {
	time.Sleep(settling)
	started, reads := time.Now(), 0
	for ; reads == 0 || settling+time.Since(started) < *duration; reads++ {
		startConsumer(topic).readUntil(func() int64 { return topic.held(*backlogRecords) })
	}
	return time.Since(started) / time.Duration(reads)
}

// latencies is printed as its percentiles, in milliseconds.
type latencies []time.Duration

// newLatencies has room for a whole run, in memory that has been touched, so that the load stops
// neither to move them nor for a page fault.
func newLatencies() latencies {
	room := make(latencies, *rate*int64(max(*duration, 10*time.Second)/time.Second))
	clear(room)
	return room[:0]
}

func (l *latencies) add(due, now time.Duration) {
	if due != untimed {
		*l = append(*l, now-due)
	}
}

func (l latencies) MarshalJSON() ([]byte, error) {
	if len(l) == 0 {
		return []byte("null"), nil
	}
	slices.Sort(l)
	at := func(percent int) float64 { return l[len(l)*percent/100].Seconds() * 1000 }
	return json.Marshal(map[string]float64{"p50_ms": at(50), "p99_ms": at(99)})
}
