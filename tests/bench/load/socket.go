package main

import (
	"io"
	"net"
	"syscall"
	"time"
	"unsafe"
)

// The calls in this file go around Go's scheduler, which would wake other threads for them.

const (
	epollPwait2   = 441 // Its timeout is in nanoseconds. Linux has it since 5.11.
	edgeTriggered = 1 << 31
)

// A poller serves its connections from one goroutine.
type poller struct {
	descriptor  int
	connections []*connection
	events      [256]syscall.EpollEvent
}

func newPoller() *poller {
	return &poller{descriptor: must(syscall.EpollCreate1(0))}
}

func (p *poller) add(c *connection) {
	check(syscall.SetNonblock(c.socket.descriptor, true))
	event := syscall.EpollEvent{
		Events: syscall.EPOLLIN | syscall.EPOLLOUT | edgeTriggered,
		Fd:     int32(len(p.connections)),
	}
	check(syscall.EpollCtl(p.descriptor, syscall.EPOLL_CTL_ADD, c.socket.descriptor, &event))
	p.connections = append(p.connections, c)
}

// serve waits for at most that long, and serves the connections that are ready.
func (p *poller) serve(wait time.Duration) {
	timeout := syscall.NsecToTimespec(int64(max(wait, 0)))
	count, _, failure := syscall.RawSyscall6(epollPwait2, uintptr(p.descriptor),
		uintptr(unsafe.Pointer(&p.events)), uintptr(len(p.events)), uintptr(unsafe.Pointer(&timeout)), 0, 0)
	for _, event := range p.events[:countOf(count, failure)] {
		c := p.connections[event.Fd]
		c.socket.flush()
		if event.Events != syscall.EPOLLOUT {
			c.receive()
		}
	}
}

// A socket keeps what the kernel has no room for, so a slow broker holds up no other.
type socket struct {
	net.Conn   // Closed. TLS needs the type, and calls only Read and Write.
	descriptor int
	unsent     []byte
	flushed    int
}

// dial returns a socket that blocks until a poller has it.
func dial(address string) *socket {
	dialled := must(net.Dial("tcp", address))
	return &socket{Conn: dialled, descriptor: detach(dialled)}
}

// detach takes a connection away from Go's own poller, and returns a descriptor that blocks.
func detach(connection net.Conn) (descriptor int) {
	raw := must(connection.(*net.TCPConn).SyscallConn())
	check(raw.Control(func(own uintptr) { descriptor = must(syscall.Dup(int(own))) }))
	check(connection.Close())
	check(syscall.SetNonblock(descriptor, false))
	return descriptor
}

func (s *socket) Read(room []byte) (int, error) {
	count, failure := s.call(syscall.SYS_RECVFROM, room)
	if failure != 0 {
		return 0, failure
	}
	if count == 0 {
		return 0, io.EOF
	}
	return int(count), nil
}

func (s *socket) Write(data []byte) (int, error) {
	written := 0
	if len(s.unsent) == 0 {
		written = countOf(s.call(syscall.SYS_SENDTO, data))
	}
	s.unsent = append(s.unsent, data[written:]...)
	return len(data), nil
}

func (s *socket) flush() {
	if len(s.unsent) == 0 {
		return
	}
	s.flushed += countOf(s.call(syscall.SYS_SENDTO, s.unsent[s.flushed:]))
	if left := len(s.unsent) - s.flushed; left <= s.flushed {
		s.unsent, s.flushed = dropFirst(s.unsent, s.flushed), 0
	}
}

func (s *socket) call(number uintptr, data []byte) (uintptr, syscall.Errno) {
	for {
		count, _, failure := syscall.RawSyscall6(number, uintptr(s.descriptor),
			uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), 0, 0, 0)
		if failure != syscall.EINTR {
			return count, failure
		}
	}
}

// countOf is zero for a call that has to be made again.
func countOf(count uintptr, failure syscall.Errno) int {
	if failure == syscall.EAGAIN || failure == syscall.EINTR {
		return 0
	}
	if failure != 0 {
		check(failure)
	}
	return int(count)
}

// dropFirst keeps the slice's memory in use, so that a queue leaves no garbage.
func dropFirst[T any](queue []T, count int) []T {
	return queue[:copy(queue, queue[count:])]
}
