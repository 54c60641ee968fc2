package main

import (
	"context"
	"crypto/rand"
	"flag"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	clientID = flag.String("client-id", "kgo", "the id that quotas know the clients by")
	settle   = flag.Duration("settle", 0, "how long a flood runs before it is measured")
)

// flood writes to a topic and reads it as fast as the brokers allow, with `producers` clients for
// each. It returns the bytes of values that were acknowledged and read in a second.
func flood() any {
	topic := topicNames()[0]
	value := make([]byte, *valueBytes)
	must(rand.Read(value))
	var written, read atomic.Int64
	for range *producers {
		go floodWrites(topic, value, &written)
		go floodReads(topic, &read)
	}

	time.Sleep(*settle)
	started, writtenBefore, readBefore := time.Now(), written.Load(), read.Load()
	time.Sleep(*duration)
	seconds := time.Since(started).Seconds()
	return map[string]float64{
		"producer_byte_rate": float64(written.Load()-writtenBefore) / seconds,
		"consumer_byte_rate": float64(read.Load()-readBefore) / seconds,
	}
}

func floodWrites(topic string, value []byte, written *atomic.Int64) {
	client := connect(kgo.ProducerLinger(*linger), kgo.MaxBufferedRecords(bufferedMax/4))
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	acknowledged := func(record *kgo.Record, err error) {
		check(err)
		written.Add(int64(len(value)))
		spare.Put(record)
	}
	for number := 0; ; number++ {
		record := spare.Get().(*kgo.Record)
		*record = kgo.Record{Topic: topic, Partition: int32(number % *partitions), Value: value}
		client.Produce(context.Background(), record, acknowledged)
	}
}

func floodReads(topic string, read *atomic.Int64) {
	client := connect(kgo.ConsumeTopics(topic))
	for {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { read.Add(int64(len(record.Value))) })
	}
}
