package main

import (
	"context"
	"log"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// consumer reads a topic from its start, and fails if an offset is skipped or repeated.
type consumer struct {
	client   *kgo.Client
	count    atomic.Int64
	endToEnd latencies
	ended    chan struct{}
}

func startConsumer(topic string) *consumer {
	c := &consumer{client: connect(kgo.ConsumeTopics(topic)), ended: make(chan struct{})}
	go c.run()
	return c
}

func (c *consumer) run() {
	defer close(c.ended)
	next := map[int32]int64{}
	for {
		fetches := c.client.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		check(fetches.Err())
		now := time.Since(began)
		fetches.EachPartition(func(read kgo.FetchTopicPartition) {
			offset := next[read.Partition]
			for _, record := range read.Records {
				if record.Offset != offset {
					log.Fatalf("read offset %d where %d was next", record.Offset, offset)
				}
				offset++
				if due, isTimed := dueTime(record); isTimed {
					c.endToEnd = append(c.endToEnd, now-due)
				}
			}
			next[read.Partition] = offset
			c.count.Add(int64(len(read.Records)))
		})
	}
}

func (c *consumer) await(count int64) {
	for c.count.Load() < count {
		time.Sleep(2 * time.Millisecond)
	}
}

func (c *consumer) stop(expected int64) latencies {
	c.client.Close()
	<-c.ended
	if count := c.count.Load(); count != expected {
		log.Fatalf("read %d records, and %d were written", count, expected)
	}
	return c.endToEnd
}
