package process

import (
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// Balancer hands each TCP connection to the next ready server.
type Balancer struct {
	listener net.Listener
	ready    func() []string
	turn     atomic.Uint64
}

// StartBalancer listens on a free loopback port.
func StartBalancer(ready func() []string) (*Balancer, error) {
	listener, err := net.Listen("tcp", Loopback(0))
	if err != nil {
		return nil, fmt.Errorf("starting a load balancer: %w", err)
	}
	b := &Balancer{listener: listener, ready: ready}
	go b.accept()
	return b, nil
}

// Address is where it listens.
func (b *Balancer) Address() string { return b.listener.Addr().String() }

// Close stops accepting. Open connections end with their servers.
func (b *Balancer) Close() { _ = b.listener.Close() }

func (b *Balancer) accept() {
	for {
		client, err := b.listener.Accept()
		if err != nil {
			return
		}
		go b.forward(client)
	}
}

func (b *Balancer) forward(client net.Conn) {
	defer func() { _ = client.Close() }()
	server := b.dial()
	if server == nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// dial returns nil during an outage.
func (b *Balancer) dial() net.Conn {
	addresses, turn := b.ready(), b.turn.Add(1)
	for i := range uint64(len(addresses)) {
		address := addresses[(turn+i)%uint64(len(addresses))]
		if server, err := net.DialTimeout("tcp", address, 2*time.Second); err == nil {
			return server
		}
	}
	return nil
}
