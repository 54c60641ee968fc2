// franz-go's part in the failover benchmark, as ../../stream.py describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	stop := func() {}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		stop()
		if words := strings.Fields(lines.Text()); len(words) > 0 {
			stop = start(words[0], words[1], must(time.ParseDuration(words[2]+"ms")))
		}
	}
}

func start(bootstrap, topic string, interval time.Duration) context.CancelFunc {
	running, stop := context.WithCancel(context.Background())
	seeds := kgo.SeedBrokers(strings.Split(bootstrap, ",")...)
	group := kgo.ConsumerGroup(topic + "-franz-go")
	go write(running, must(kgo.NewClient(seeds)), topic, interval)
	go read(running, must(kgo.NewClient(seeds, group, kgo.ConsumeTopics(topic))), topic)
	return stop
}

func write(running context.Context, client *kgo.Client, topic string, interval time.Duration) {
	defer client.Close()
	// A record that came during the first lookup would cause another, 5 s later.
	client.ProduceSync(running, &kgo.Record{Topic: topic})
	for ; running.Err() == nil; time.Sleep(interval) {
		sent, record := now(), &kgo.Record{Topic: topic, Value: make([]byte, 100)}
		client.Produce(running, record, func(_ *kgo.Record, err error) {
			if err != nil {
				fmt.Println(topic, "failed", err)
			} else {
				fmt.Println(topic, "producer", sent, now())
			}
		})
	}
}

func read(running context.Context, client *kgo.Client, topic string) {
	defer client.Close()
	for running.Err() == nil {
		if !client.PollFetches(running).Empty() {
			at := now()
			fmt.Println(topic, "consumer", at, at)
		}
	}
}

func now() float64 {
	return float64(time.Now().UnixMicro()) / 1e6
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
