package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

// readBack fails unless every partition of the topics holds -records records, from offset 0 on.
func readBack() any {
	client := connect(kgo.ConsumeTopics(topicNames()...))
	next := map[string][]int64{}
	for _, name := range topicNames() {
		next[name] = make([]int64, *partitions)
	}
	wanted := int64(len(next)**partitions) * *records
	for read := int64(0); read < wanted; {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachPartition(func(part kgo.FetchTopicPartition) {
			if len(part.Records) > 0 && part.HighWatermark != *records {
				log.Fatalf("%s-%d ends at offset %d", part.Topic, part.Partition, part.HighWatermark)
			}
			for _, record := range part.Records {
				offset := &next[part.Topic][part.Partition]
				if record.Offset != *offset {
					log.Fatalf("%s-%d lacks offset %d", part.Topic, part.Partition, *offset)
				}
				*offset++
				read++
			}
		})
	}
	return map[string]int64{"records": wanted}
}
