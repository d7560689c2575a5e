// Command web is the guests' workload. Like a well-made server, it goes on answering until its node has stopped sending it requests.
package main

import (
	"context"
	"log"
	"net/http"
	"os/signal"
	"syscall"
	"time"
)

// lameDuck is long enough for an emulated kube-proxy to drop an endpoint.
const lameDuck = 15 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}()
	<-ctx.Done()
	time.Sleep(lameDuck)
}
