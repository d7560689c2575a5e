//go:build unix

package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const maxMessage = 4 << 20

var errUnimplemented = errors.New("the server does not have that call")

// message holds the string, bytes and message fields of a protobuf response, by field number. A field may be repeated.
type message map[protowire.Number][][]byte

func (m message) last(number protowire.Number) []byte {
	if len(m[number]) == 0 {
		return nil
	}
	return m[number][len(m[number])-1]
}

// field encodes a string field, or a nested message, of a protobuf request.
func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// callRuntime calls a CRI method of the container runtime.
func (w *work) callRuntime(ctx context.Context, endpoint, method string, request []byte, each func(message) error) error {
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.host.Path(strings.TrimPrefix(endpoint, "unix://")))
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return callGRPC(ctx, transport, "http://localhost/runtime.v1."+method, request, each)
}

// callGRPC makes a gRPC call, and passes each response message to each. The drivers need only a few simple calls,
// which do not justify the size that gRPC and the etcd and CRI clients would add to the agent on every node.
func callGRPC(ctx context.Context, transport *http.Transport, address string, body []byte, each func(message) error) error {
	defer transport.CloseIdleConnections()
	var prefix [5]byte // a flag for compression, and a length
	body = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answers %s", response.Status)
	}
	for {
		if _, err := io.ReadFull(response.Body, prefix[:]); errors.Is(err, io.EOF) {
			return statusOf(response)
		} else if err != nil {
			return err
		}
		answer, err := readMessage(response.Body, binary.BigEndian.Uint32(prefix[1:]))
		if err == nil {
			err = each(answer)
		}
		if err != nil {
			return err
		}
	}
}

func readMessage(from io.Reader, size uint32) (message, error) {
	if size > maxMessage {
		return nil, fmt.Errorf("a message is over the limit of %d MiB", maxMessage>>20)
	}
	rest := make([]byte, size)
	if _, err := io.ReadFull(from, rest); err != nil {
		return nil, err
	}
	return parseMessage(rest)
}

func parseMessage(rest []byte) (message, error) {
	fields := message{}
	for len(rest) > 0 {
		number, kind, length := protowire.ConsumeField(rest)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(number):])
			fields[number] = append(fields[number], value)
		}
		rest = rest[length:]
	}
	return fields, nil
}

func statusOf(response *http.Response) error {
	get := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	switch status := get("Grpc-Status"); status {
	case "0":
		return nil
	case "12":
		return errUnimplemented
	default:
		text, _ := url.PathUnescape(get("Grpc-Message"))
		return fmt.Errorf("gRPC status %q: %.600s", status, cmp.Or(text, get("Grpc-Message")))
	}
}
