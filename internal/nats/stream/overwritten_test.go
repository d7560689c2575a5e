package stream_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/test/natstest"
)

// The server's count of pending messages runs low while messages are being overwritten.
func TestAReaderMissesNoSubjectWhileAnotherIsOverwritten(t *testing.T) {
	const nodes = 20
	server := natstest.Start(t)
	ctx, stop := context.WithCancel(t.Context())
	js, err := jetstream.New(server.Connect())
	if err == nil {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, MaxMsgsPerSubject: 1})
	}
	for node := 0; node < nodes && err == nil; node++ {
		_, err = js.Publish(ctx, fmt.Sprintf("s.%d.kubelet", node), nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	flood := server.Connect()
	flooding.Go(func() {
		for ctx.Err() == nil {
			for range 200 {
				_ = flood.Publish("s.loud.kubelet", nil)
			}
			_, _ = flood.RequestWithContext(ctx, "s.loud.kubelet", nil) // as fast as the stream stores
		}
	})
	for round := range 30 {
		seen := map[string]bool{"s.loud.kubelet": true}
		selection := stream.Selection{Stream: "S", Subjects: []string{"s.*.kubelet", "s.cluster.x.y"}, Overwritten: true}
		err := stream.Stored(ctx, js, selection, func(m stream.Message) error {
			seen[m.Subject] = true
			return nil
		})
		if err != nil || len(seen) != nodes+1 {
			t.Fatalf("reading %d saw %d of %d subjects: %v", round, len(seen), nodes+1, err)
		}
	}
}
