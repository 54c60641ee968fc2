// Copies the topic "input" to "output" in the group "relay", and commits what has been written.
//
// Usage: relay BOOTSTRAP
package main

import (
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func main() {
	brokers := strings.Split(os.Args[1], ",")
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:        brokers,
		GroupID:        "relay",
		Topic:          "input",
		CommitInterval: time.Second,
		ErrorLogger:    log.Default(),
	})
	writer := kafka.Writer{
		Addr:         kafka.TCP(brokers...),
		Topic:        "output",
		RequiredAcks: kafka.RequireAll,
		BatchSize:    1,
		// It learns of a new leader only from its metadata, which it renews every 6 s or so.
		MaxAttempts: 30,
		ErrorLogger: log.Default(),
	}

	running := context.Background()
	for {
		message, err := reader.FetchMessage(running)
		if err != nil {
			// The reader reports a lost broker or coordinator, and finds the new one by itself.
			log.Print(err)
			continue
		}
		check(writer.WriteMessages(running, kafka.Message{Value: message.Value}))
		check(reader.CommitMessages(running, message))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
