package main

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"log"
	"net"
	"slices"
	"syscall"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes = 4
	noTags    = 0
)

// A connection sends requests to one broker, and hands on the body of each response.
type connection struct {
	socket          *socket
	stream          io.ReadWriter
	isEncrypted     bool
	asked, answered int32
	received        []byte
	body            kbin.Reader
	handle          func(body *kbin.Reader)
}

func (p *poller) connect(address string, handle func(*kbin.Reader)) *connection {
	socket := dial(address)
	c := &connection{socket: socket, stream: socket, received: make([]byte, 0, 4096), handle: handle}
	if config := tlsConfig(); config != nil {
		config.ServerName, _, _ = net.SplitHostPort(address)
		encrypted := tls.Client(socket, config)
		check(encrypted.Handshake())
		c.stream, c.isEncrypted = encrypted, true
	}
	p.add(c)
	return c
}

// begin lays a request's header at the start of the buffer.
func (c *connection) begin(buffer []byte, key kmsg.Key, version int16) []byte {
	out := kbin.AppendInt32(buffer[:0], 0) // The size, which `send` fills in.
	out = kbin.AppendInt16(out, key.Int16())
	out = kbin.AppendInt16(out, version)
	out = kbin.AppendInt32(out, c.asked)
	out = kbin.AppendString(out, *clientID)
	return append(out, noTags)
}

func (c *connection) send(request []byte) {
	binary.BigEndian.PutUint32(request, uint32(len(request)-sizeBytes))
	must(c.stream.Write(request))
	c.asked++
}

func (c *connection) inFlight() int {
	return int(c.asked - c.answered)
}

func (c *connection) receive() {
	for {
		room := c.received[len(c.received):cap(c.received)]
		count, err := c.stream.Read(room)
		if err != nil && err != syscall.EAGAIN {
			log.Fatalf("reading from %v: %v", c.socket.RemoteAddr(), err)
		}
		c.received = c.received[:len(c.received)+count]
		c.handleWholeResponses()
		// A short read has emptied the socket, but TLS returns one record at a time.
		if err != nil || count < len(room) && !c.isEncrypted {
			return
		}
	}
}

func (c *connection) handleWholeResponses() {
	rest, wanted := c.received, sizeBytes
	for ; len(rest) >= sizeBytes; rest, wanted = rest[wanted:], sizeBytes {
		if wanted += int(binary.BigEndian.Uint32(rest)); len(rest) < wanted {
			break
		}
		c.body = kbin.Reader{Src: rest[sizeBytes:wanted]}
		if id := c.body.Int32(); id != c.answered {
			log.Fatalf("response %d came where %d was next", id, c.answered)
		}
		c.answered++
		kmsg.SkipTags(&c.body)
		c.handle(&c.body)
		check(c.body.Complete())
	}
	if handled := len(c.received) - len(rest); handled > 0 {
		c.received = dropFirst(c.received, handled)
	}
	c.received = slices.Grow(c.received, wanted-len(c.received))
}

// checkCode retries nothing. A run in which a leader moves or a write fails is no measurement.
func checkCode(code int16) {
	if code != 0 {
		log.Fatalf("a broker answered %v", kerr.ErrorForCode(code))
	}
}
