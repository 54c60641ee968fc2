// The benchmark's load, and the floor that it is compared with. Each command prints its result
// as JSON.
//
// The load shares the processors with the brokers, so `stream` speaks Produce and Fetch itself,
// at little more than the kernel's cost. All else goes through franz-go.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The longest that any command waits for the cluster.
const patience = 10 * time.Minute

var (
	brokers    = flag.String("brokers", "", "bootstrap addresses, separated by commas")
	topics     = flag.String("topics", "", "topics, separated by commas")
	partitions = flag.Int("partitions", 1, "partitions of each topic")
	records    = flag.Int64("records", 0, "how many records to write, if not for -duration")
	valueBytes = flag.Int("value-bytes", 1024, "the size of a record's value")
	batchBytes = flag.Int("batch-bytes", 128<<10, "the largest batch")
	retry      = flag.Duration("retry", 100*time.Millisecond, "the pause before asking again")
)

func main() {
	commands := map[string]func() any{
		"create":    create,
		"touch":     touch,
		"await-isr": awaitISR,
		"read-back": readBack,
		"stream":    stream,
		"transact":  transact,
		"flood":     flood,
		"floor":     floor,
	}
	flag.Parse()
	command := commands[flag.Arg(0)]
	if command == nil {
		log.Fatalf("no command is named %q", flag.Arg(0))
	}
	// The client shares the processors with the brokers, so it trades memory for time.
	debug.SetGCPercent(400)
	time.AfterFunc(patience, func() { log.Fatalf("not done after %v", patience) })
	check(json.NewEncoder(os.Stdout).Encode(command()))
}

func connect(options ...kgo.Opt) *kgo.Client {
	shared := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(*brokers, ",")...),
		kgo.ClientID(*clientID),
		kgo.RetryBackoffFn(func(int) time.Duration { return *retry }),
		kgo.MetadataMinAge(*retry),
		kgo.UnknownTopicRetries(-1),
		kgo.DisableClientMetrics(),
		kgo.StopProducerOnDataLossDetected(),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(int32(*batchBytes)),
		kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	if config := tlsConfig(); config != nil {
		shared = append(shared, kgo.DialTLSConfig(config))
	}
	return must(kgo.NewClient(append(shared, options...)...))
}

func topicNames() []string {
	return strings.Split(*topics, ",")
}

// processorTime is that of this process or of this thread, as getrusage names them.
func processorTime(who int) time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(who, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
