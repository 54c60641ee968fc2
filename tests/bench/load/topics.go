package main

import (
	"context"
	"errors"
	"flag"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const replicas = 3

var config = flag.String("config", "", "a NAME=VALUE setting for the topics to create")

// create asks until the cluster has started and has made the topics, and then touches them.
func create() any {
	client := connect()
	for _, name := range topicNames() {
		for !tryToCreate(client, name) {
			time.Sleep(*retry)
		}
	}
	return touchWith(client)
}

func tryToCreate(client *kgo.Client, name string) bool {
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: name, NumPartitions: int32(*partitions), ReplicationFactor: replicas,
	}
	if key, value, found := strings.Cut(*config, "="); found {
		topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: &value}}
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return false
	}
	err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	if kerr.IsRetriable(err) || errors.Is(err, kerr.InvalidReplicationFactor) {
		return false
	}
	if !errors.Is(err, kerr.TopicAlreadyExists) {
		check(err)
	}
	return true
}

// touch returns once every partition has acknowledged one more write.
func touch() any {
	return touchWith(connect())
}

func touchWith(client *kgo.Client) any {
	var each []*kgo.Record
	for _, name := range topicNames() {
		for partition := range int32(*partitions) {
			each = append(each, &kgo.Record{Topic: name, Partition: partition})
		}
	}
	check(client.ProduceSync(context.Background(), each...).FirstErr())
	return map[string]int{"partitions": len(each)}
}

// awaitISR returns once every replica of the topics is in its ISR.
func awaitISR() any {
	client, request := connect(), kmsg.NewPtrMetadataRequest()
	for _, name := range topicNames() {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	wanted := len(request.Topics) * *partitions
	for {
		response, err := request.RequestWith(context.Background(), client)
		if err == nil && countFull(response) == wanted {
			return map[string]int{"partitions": wanted}
		}
		time.Sleep(*retry)
	}
}

func countFull(response *kmsg.MetadataResponse) (full int) {
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if len(partition.ISR) == replicas {
				full++
			}
		}
	}
	return full
}
