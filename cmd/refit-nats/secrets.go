package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/nats/secrets"
)

func writeSecrets(args []string) error {
	flags := flag.NewFlagSet("refit-nats secrets", flag.ExitOnError)
	namespace := flags.String("namespace", "", "the installation's namespace")
	generation := flags.Int("generation", 1, "raise it to replace every key and password")
	kubeconfig := flags.String("kubeconfig", "", "the kubeconfig file; the pod's service account if empty")
	if err := flags.Parse(args); err != nil || *namespace == "" || flags.NArg() > 0 {
		return errors.New("give --namespace, and no other arguments: see refit-nats secrets --help")
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return fmt.Errorf("finding the cluster (give --kubeconfig): %w", err)
	}
	config.Burst = 50
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return secrets.Ensure(ctx, client.Secrets(*namespace), *generation)
}
