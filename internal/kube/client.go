// Package kube holds every call that Refit makes to the Kubernetes API: lists and watches, the cores' effects, and the cluster's Lease.
package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// requestTimeout bounds a single request, other than a watch or a large list.
const requestTimeout = 15 * time.Second

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	// PageSize is how many objects a list fetches at a time. Zero fetches all at once.
	PageSize int64
	// Permits, if set, can veto an effect just before it changes the cluster.
	Permits func(decision.Effect) bool
}

// New returns a client. It does not connect.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	// The cores bound what is in flight. The default of 5 requests a second would be the slowest part of a drain.
	config.QPS, config.Burst = 500, 1000
	config.UserAgent = "refit"
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	config.WarningHandler = rest.NoWarnings{}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("setting up a client for %s: %w", config.Host, err)
	}
	return &Client{Interface: clientset, Config: config, PageSize: 500}, nil
}

// Reach fails within seconds if the API server does not answer.
func (c *Client) Reach(ctx context.Context) error {
	if _, err := askVersion(ctx, c.Discovery().RESTClient()); err != nil {
		return fmt.Errorf("cannot reach the API server at %s (check the kubeconfig, its context and the network): %w", c.Config.Host, err)
	}
	return nil
}

// Platform identifies the cluster, as far as the client's permissions allow.
func (c *Client) Platform(ctx context.Context) (*cluster.Platform, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var groups metav1.APIGroupList
	if err := c.Discovery().RESTClient().Get().AbsPath("/apis").Do(ctx).Into(&groups); err != nil {
		return nil, fmt.Errorf("listing the API groups of %s: %w", c.Config.Host, err)
	}
	p := &cluster.Platform{}
	p.OpenShift = slices.ContainsFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == "config.openshift.io" })
	system, err := c.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err == nil {
		p.ID = string(system.UID)
	} else if !forbiddenOrMissing(err) {
		return nil, fmt.Errorf("reading namespace %s: %w", metav1.NamespaceSystem, err)
	}
	return p, nil
}
