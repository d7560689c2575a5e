package process

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// The ports lie below the ephemeral range, so that no outgoing connection takes one while its server is being restarted.
const firstPort, portCount = 12000, 10000

// reservations keep other labs on this machine from a port whose server is not listening at the moment.
// Each is a UDP socket, portCount above its port, that stays open until this process exits.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback port that is free, and that no running lab has been given.
func FreePort() (port int, err error) {
	for range 1000 {
		port = firstPort + rand.IntN(portCount)
		if err = reserve(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("finding a free loopback port between %d and %d: %w", firstPort, firstPort+portCount, err)
}

func reserve(port int) error {
	socket, err := net.ListenPacket("udp", Loopback(port+portCount))
	if err != nil {
		return err
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.sockets = append(reservations.sockets, socket)
	listener, err := net.Listen("tcp", Loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
