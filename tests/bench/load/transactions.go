package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	spread            = flag.Int("spread", 3, "a transaction writes one record to each of this many partitions")
	concurrentBackoff = flag.Duration("concurrent-backoff", 2*time.Millisecond, "the pause after CONCURRENT_TRANSACTIONS")
)

// transact commits small transactions, as many as possible or -rate a second, while a
// read_committed consumer counts them. Its `records` are transactions, and its `end_to_end` is
// from when one was due to begin until the last of its records is read.
func transact() any {
	topic := topicNames()[0]
	reader := startCommittedReader(topic)
	var committed atomic.Int64
	var writers []*transactor
	for number := range *producers {
		writers = append(writers, newTransactor(topic, number, &committed))
	}
	// The first transaction of each finds its coordinator and opens its connections.
	eachAtOnce(writers, func(w *transactor) { w.commitOne(untimed) })
	reader.await(committed.Load())

	before, started := committed.Load(), time.Since(began)
	cpuBefore := processorTime(syscall.RUSAGE_SELF)
	eachAtOnce(writers, func(w *transactor) { w.run(started) })
	reader.await(committed.Load())
	return streamResult{
		Records:  committed.Load() - before,
		Seconds:  (time.Since(began) - started).Seconds(),
		CPU:      (processorTime(syscall.RUSAGE_SELF) - cpuBefore).Seconds(),
		EndToEnd: reader.stop(),
	}
}

func eachAtOnce(writers []*transactor, action func(*transactor)) {
	var running sync.WaitGroup
	for _, writer := range writers {
		running.Go(func() { action(writer) })
	}
	running.Wait()
}

func sleepUntil(due time.Duration) {
	for early := due - time.Since(began); early > 0; early = due - time.Since(began) {
		// Go's own timers round up to a millisecond.
		pause := syscall.NsecToTimespec(int64(max(early, paceStep)))
		_ = syscall.Nanosleep(&pause, nil)
	}
}

// A stamp is the key of each record of one transaction.
type stamp struct {
	Producer, Number int64
	Due              time.Duration
}

type transactor struct {
	client    *kgo.Client
	topic     string
	value     []byte
	next      stamp
	committed *atomic.Int64
}

func newTransactor(topic string, number int, committed *atomic.Int64) *transactor {
	value := make([]byte, *valueBytes)
	must(rand.Read(value))
	client := connect(
		kgo.TransactionalID(fmt.Sprintf("load-%d", number)),
		kgo.ConcurrentTransactionsBackoff(*concurrentBackoff),
		// The records of a transaction leave together, when ProduceSync has them all.
		kgo.ProducerLinger(time.Second),
	)
	return &transactor{client, topic, value, stamp{Producer: int64(number)}, committed}
}

// run times each transaction from when it was due, so a stall delays no measurement.
func (w *transactor) run(started time.Duration) {
	for turn := w.next.Producer; ; turn += int64(*producers) {
		elapsed, due := time.Since(began)-started, untimed
		if *rate > 0 {
			elapsed = time.Duration(turn * int64(time.Second) / *rate)
			if elapsed >= settling {
				due = started + elapsed
			}
		}
		if elapsed >= *duration {
			return
		}
		sleepUntil(started + elapsed)
		w.commitOne(due)
	}
}

func (w *transactor) commitOne(due time.Duration) {
	w.next.Number++
	w.next.Due = due
	key := must(binary.Append(nil, binary.BigEndian, w.next))
	records := make([]*kgo.Record, *spread)
	for index := range records {
		partition := (int(w.next.Producer+w.next.Number)**spread + index) % *partitions
		records[index] = &kgo.Record{Topic: w.topic, Partition: int32(partition), Key: key, Value: w.value}
	}

	check(w.client.BeginTransaction())
	check(w.client.ProduceSync(context.Background(), records...).FirstErr())
	check(w.client.EndTransaction(context.Background(), kgo.TryCommit))
	w.committed.Add(1)
}

// committedReader counts the transactions of which it has read every record.
type committedReader struct {
	client  *kgo.Client
	whole   atomic.Int64
	partial map[stamp]int
	visible latencies
	ended   chan struct{}
}

func startCommittedReader(topic string) *committedReader {
	r := &committedReader{
		client:  connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted())),
		partial: map[stamp]int{},
		ended:   make(chan struct{}),
	}
	go r.run()
	return r
}

func (r *committedReader) run() {
	defer close(r.ended)
	for {
		fetches := r.client.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		check(fetches.Err())
		now := time.Since(began)
		for record := range fetches.RecordsAll() {
			// The record with which a partition was created has no key.
			if record.Key != nil {
				r.count(record.Key, now)
			}
		}
	}
}

func (r *committedReader) count(key []byte, now time.Duration) {
	var of stamp
	must(binary.Decode(key, binary.BigEndian, &of))
	if r.partial[of]++; r.partial[of] < *spread {
		return
	}
	delete(r.partial, of)
	r.whole.Add(1)
	r.visible.add(of.Due, now)
}

func (r *committedReader) await(transactions int64) {
	for r.whole.Load() < transactions {
		time.Sleep(2 * time.Millisecond)
	}
}

func (r *committedReader) stop() latencies {
	r.client.Close()
	<-r.ended
	if len(r.partial) > 0 {
		log.Fatalf("%d transactions have too many or too few records", len(r.partial))
	}
	return r.visible
}
