package process

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Below the ephemeral range, so that no outgoing connection takes a port while
// its server is being restarted.
const firstPort, lastPort = 12000, 32000

var handedOut = struct {
	sync.Mutex
	ports map[int]bool
}{ports: map[int]bool{}}

// FreePort returns a loopback port that is free, and that it has not returned before.
func FreePort() (int, error) {
	handedOut.Lock()
	defer handedOut.Unlock()
	var err error
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		if handedOut.ports[port] {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", Loopback(port)); err == nil {
			handedOut.ports[port] = true
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("finding a free loopback port between %d and %d: %w", firstPort, lastPort, err)
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
