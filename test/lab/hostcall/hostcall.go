// Package hostcall carries an operation to a simulated host over loopback: one
// JSON request, then JSON replies. It imports only the standard library, so
// that the lab-host program starts fast.
package hostcall

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
)

// Op is an operation on a simulated host.
type Op string

// The operations.
const (
	Stage               Op = "stage"
	UpgradeControlPlane Op = "upgrade-control-plane"
	UpgradeKubelet      Op = "upgrade-kubelet"
	Reboot              Op = "reboot"
	Action              Op = "action"
	InstalledVersion    Op = "installed-version"
)

// Request asks a node's host for one operation.
type Request struct {
	Node      string
	Op        Op
	Version   string
	Action    string
	CommandID string
}

type reply struct {
	Output string
	Done   bool
	Error  string
}

// Call runs an operation, copies its output, and returns its error.
func Call(address string, request Request, output io.Writer) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return fmt.Errorf("reaching the lab: %w; is it still running?", err)
	}
	defer func() { _ = conn.Close() }()
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return fmt.Errorf("sending %s to the lab: %w", request.Op, err)
	}
	for replies := json.NewDecoder(conn); ; {
		var r reply
		if err := replies.Decode(&r); err != nil {
			return fmt.Errorf("the lab went away during %s: %w", request.Op, err)
		}
		switch {
		case r.Error != "":
			return errors.New(r.Error)
		case r.Done:
			return nil
		}
		if _, err := io.WriteString(output, r.Output); err != nil {
			return err
		}
	}
}

// Serve answers calls until listener is closed. A handler is not told when its
// caller goes away, since work on a host carries on.
func Serve(listener net.Listener, handle func(Request, io.Writer) error) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go answer(conn, handle)
	}
}

func answer(conn net.Conn, handle func(Request, io.Writer) error) {
	defer func() { _ = conn.Close() }()
	replies := replyWriter{json.NewEncoder(conn)}
	var request Request
	err := json.NewDecoder(conn).Decode(&request)
	if err == nil {
		err = handle(request, replies)
	}
	last := reply{Done: true}
	if err != nil {
		last.Error = err.Error()
	}
	_ = replies.encoder.Encode(last)
}

type replyWriter struct{ encoder *json.Encoder }

func (w replyWriter) Write(p []byte) (int, error) {
	return len(p), w.encoder.Encode(reply{Output: string(p)})
}
