package main

import (
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// RUSAGE_THREAD, which only Linux has.
const thisThread = 1

var directory = flag.String("directory", "", "where the floor keeps its files")

// floor makes only the copies that three replicas and one reader need. A leader receives each
// batch, appends it to a file and sends it three times, and two followers receive and append it.
// Nothing is parsed, checked or acknowledged. The writer's and the reader's time is not counted.
func floor() any {
	batches := int(*records) * *valueBytes / *batchBytes
	writer, leader := socketPair()
	toFirst, first := socketPair()
	toSecond, second := socketPair()
	toReader, reader := socketPair()

	var running sync.WaitGroup
	var spent atomic.Int64
	replica := func(name string, from *os.File, to ...*os.File) {
		running.Go(func() {
			runtime.LockOSThread()
			before := processorTime(thisThread)
			relay(batches, from, openLogs(name), to)
			spent.Add(int64(processorTime(thisThread) - before))
		})
	}
	replica("leader", leader, toFirst, toSecond, toReader)
	replica("first", first)
	replica("second", second)
	running.Go(func() { relay(batches, reader, nil, nil) })

	batch := make([]byte, *batchBytes)
	for range batches {
		must(writer.Write(batch))
	}
	running.Wait()
	return map[string]any{"cpu_s": time.Duration(spent.Load()).Seconds()}
}

func relay(batches int, from *os.File, logs, to []*os.File) {
	batch := make([]byte, *batchBytes)
	for number := range batches {
		must(io.ReadFull(from, batch))
		if logs != nil {
			must(logs[number%len(logs)].Write(batch))
		}
		for _, socket := range to {
			must(socket.Write(batch))
		}
	}
}

func openLogs(replica string) (logs []*os.File) {
	for partition := range *partitions {
		name := fmt.Sprintf("%s-%d.log", replica, partition)
		logs = append(logs, must(os.Create(filepath.Join(*directory, name))))
	}
	return logs
}

// socketPair returns both ends of a TCP connection. They block, so no poller takes part.
func socketPair() (near, far *os.File) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	blocking := func(connection net.Conn) *os.File {
		return os.NewFile(uintptr(detach(connection)), "socket")
	}
	return blocking(must(net.Dial("tcp", listener.Addr().String()))), blocking(must(listener.Accept()))
}
