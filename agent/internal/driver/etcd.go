//go:build unix

package driver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

const snapshotTimeout = 15 * time.Minute

// snapshotEtcd takes a snapshot through etcd's API, with the addresses and the certificate that the API server uses.
// So the host needs no etcdctl, and etcd may be external.
func (k *kubeadm) snapshotEtcd(ctx context.Context) error {
	if k.SkipSnapshot {
		k.log("taking no etcd snapshot, since skipSnapshot is set")
		return nil
	}
	what := "etcd"
	if !k.host.Has(manifestOf(events.Etcd)) {
		what = "the external etcd"
		k.log("etcd is external: neither kubeadm nor Refit upgrades it")
	}
	path := k.snapshotPath(".db")
	if err := k.saveEtcd(ctx, k.host.Path(path)); err != nil {
		return fmt.Errorf("no snapshot of %s could be taken, so kubeadm was not run: "+
			"fix the cause, or take your own and set skipSnapshot: %w", what, err)
	}
	k.logf("a snapshot of %s is in %s", what, path)
	return nil
}

// etcdClient returns the etcd addresses that the API server uses, and a transport with its client certificate.
func (k *kubeadm) etcdClient() (servers []string, _ *http.Transport, _ error) {
	api, err := readStaticPod(k.host, events.APIServer)
	if err != nil {
		return nil, nil, err
	}
	if api.flag("etcd-servers") == "" {
		return nil, nil, fmt.Errorf("%s has no --etcd-servers", manifestOf(events.APIServer))
	}
	transport := &http.Transport{Protocols: new(http.Protocols), TLSHandshakeTimeout: queryTimeout}
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	if transport.TLSClientConfig, err = k.etcdTLS(api); err != nil {
		return nil, nil, err
	}
	return strings.Split(api.flag("etcd-servers"), ","), transport, nil
}

func (k *kubeadm) saveEtcd(ctx context.Context, path string) error {
	servers, transport, failures := k.etcdClient()
	for _, server := range servers {
		err := host.Replace(path, 0o600, func(to io.Writer) error { return streamSnapshot(ctx, transport, server, to) })
		if err == nil {
			return nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", server, err))
	}
	return failures
}

func (k *kubeadm) etcdTLS(api staticPod) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if file := api.flag("etcd-cafile"); file != "" {
		authority, err := os.ReadFile(k.host.Path(file))
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, fmt.Errorf("%s holds no certificate", file)
		}
	}
	if file := api.flag("etcd-certfile"); file != "" {
		pair, err := tls.LoadX509KeyPair(k.host.Path(file), k.host.Path(api.flag("etcd-keyfile")))
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// streamSnapshot writes what `etcdctl snapshot save` would: the database, and then its SHA-256, which comes as a message of its own.
func streamSnapshot(ctx context.Context, transport *http.Transport, server string, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	const blob = 3
	hash, last := sha256.New(), []byte(nil)
	err := callGRPC(ctx, transport, strings.TrimRight(server, "/")+"/etcdserverpb.Maintenance/Snapshot", nil, func(answer message) error {
		hash.Write(last)
		last = answer.last(blob)
		_, err := to.Write(last)
		return err
	})
	if err == nil && !bytes.Equal(hash.Sum(nil), last) {
		return errors.New("the snapshot fails its checksum")
	}
	return err
}
