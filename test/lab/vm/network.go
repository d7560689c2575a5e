package main

import (
	"errors"
	"net"
	"net/netip"

	"github.com/refit-k8s/refit/test/lab/process"
)

// hub is the Ethernet between the guests. Each sends it frames as UDP datagrams on loopback, and gets every other guest's.
type hub struct {
	*net.UDPConn
	// ports has each guest's end, in the order of guestNames.
	ports []netip.AddrPort
}

func startHub() (h hub, err error) {
	for range guestNames {
		port, err := process.FreePort()
		if err != nil {
			return h, err
		}
		h.ports = append(h.ports, netip.MustParseAddrPort(process.Loopback(port)))
	}
	if h.UDPConn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}); err == nil {
		go h.forward()
	}
	return h, err
}

// forward returns once the hub is closed.
func (h hub) forward() {
	for frame := make([]byte, 1<<16); ; {
		n, from, err := h.ReadFromUDPAddrPort(frame)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		for _, port := range h.ports {
			if err == nil && port != from {
				_, _ = h.WriteToUDPAddrPort(frame[:n], port) // Ethernet may lose a frame
			}
		}
	}
}
