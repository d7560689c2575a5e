// Command pause stands in for Kubernetes' own: it holds a pod's namespaces until it is told to stop.
package main

import (
	"context"
	"flag"
	"os/signal"
	"syscall"
)

func main() {
	exit := flag.Bool("v", false, "exit at once, as kubeadm's health-check Job expects")
	flag.Parse()
	if *exit {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	<-ctx.Done()
}
