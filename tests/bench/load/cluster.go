package main

import (
	"context"
	"log"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What a stream asks the cluster before it begins.

type topic struct {
	id      [16]byte
	leaders []leader
}

type leader struct {
	address string
	epoch   int32
}

func describe(client *kgo.Client, name string) topic {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	response := must(request.RequestWith(context.Background(), client))
	addresses := map[int32]string{}
	for _, broker := range response.Brokers {
		addresses[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}

	described := response.Topics[0]
	if err := kerr.ErrorForCode(described.ErrorCode); err != nil {
		log.Fatalf("%s: %v", name, err)
	}
	leaders := make([]leader, len(described.Partitions))
	for _, each := range described.Partitions {
		checkCode(each.ErrorCode)
		leaders[each.Partition] = leader{addresses[each.Leader], each.LeaderEpoch}
	}
	return topic{described.TopicID, leaders}
}

func (t topic) partitions() (all []int32) {
	for partition := range t.leaders {
		all = append(all, int32(partition))
	}
	return all
}

func (t topic) byLeader(partitions []int32) map[string][]int32 {
	led := map[string][]int32{}
	for _, partition := range partitions {
		address := t.leaders[partition].address
		led[address] = append(led[address], partition)
	}
	return led
}

// held counts the record with which each partition was created.
func (t topic) held(streamed int64) int64 {
	return int64(len(t.leaders)) + streamed
}

type identity struct {
	id    int64
	epoch int16
}

func newIdentity(client *kgo.Client) identity {
	for {
		response := must(kmsg.NewPtrInitProducerIDRequest().RequestWith(context.Background(), client))
		if !kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode)) {
			checkCode(response.ErrorCode)
			return identity{response.ProducerID, response.ProducerEpoch}
		}
		time.Sleep(*retry)
	}
}
