package main

import (
	"encoding/json"
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// At a fixed rate, the records of this first stretch are not timed.
const settling = time.Second

var (
	duration       = flag.Duration("duration", 0, "how long to write")
	producers      = flag.Int("producers", 0, "this many producers, with one record in flight each")
	rate           = flag.Int64("rate", 0, "records a second, if not as many as possible")
	earlier        = flag.Int64("earlier", 0, "how many records earlier streams wrote to the topic")
	backlog        = flag.String("backlog", "", "a topic to read from its start while writing")
	backlogRecords = flag.Int64("backlog-records", 0, "how many records that topic has")
)

// began is the zero of the times that records carry.
var began = time.Now()

type streamResult struct {
	Records  int64     `json:"records"`
	Seconds  float64   `json:"seconds"`
	CPU      float64   `json:"cpu_s"`
	Produce  latencies `json:"produce"`
	EndToEnd latencies `json:"end_to_end"`
	Backlog  float64   `json:"backlog_s"`
}

// stream writes to a topic that `create` has made, while a consumer counts the records.
func stream() any {
	var result streamResult
	var isOver atomic.Bool
	topic := topicNames()[0]
	consumer := startConsumer(topic)
	// Each partition holds the record with which it was created.
	held := int64(*partitions) + *earlier
	consumer.await(held)
	write := prepareWriter(topic, &result.Produce)

	var reading sync.WaitGroup
	if *backlog != "" {
		reading.Go(func() {
			time.Sleep(settling)
			started := time.Now()
			startConsumer(*backlog).await(*backlogRecords)
			result.Backlog = time.Since(started).Seconds()
			isOver.Store(true)
		})
	} else if *duration > 0 {
		time.AfterFunc(*duration, func() { isOver.Store(true) })
	}

	started, cpuBefore := time.Now(), processorTime(syscall.RUSAGE_SELF)
	result.Records = write(func(written int64) bool {
		return !isOver.Load() && (*records == 0 || written < *records)
	})
	consumer.await(held + result.Records)
	result.Seconds = time.Since(started).Seconds()
	result.CPU = (processorTime(syscall.RUSAGE_SELF) - cpuBefore).Seconds()
	reading.Wait()
	result.EndToEnd = consumer.stop(held + result.Records)
	return result
}

// latencies is printed as its percentiles, in milliseconds.
type latencies []time.Duration

func (l latencies) MarshalJSON() ([]byte, error) {
	if len(l) == 0 {
		return []byte("null"), nil
	}
	slices.Sort(l)
	at := func(percent int) float64 { return l[len(l)*percent/100].Seconds() * 1000 }
	return json.Marshal(map[string]float64{"p50_ms": at(50), "p99_ms": at(99)})
}
