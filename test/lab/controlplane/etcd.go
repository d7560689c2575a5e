package controlplane

import (
	"context"
	"errors"
	"fmt"

	"github.com/refit-k8s/refit/test/lab/process"
)

func (c *ControlPlane) startEtcd(ctx context.Context) error {
	clientPort, clientErr := process.FreePort()
	peerPort, peerErr := process.FreePort()
	if err := errors.Join(clientErr, peerErr); err != nil {
		return err
	}
	c.etcdURL = "http://" + process.Loopback(clientPort)
	peerURL := "http://" + process.Loopback(peerPort)
	c.etcd = process.New(process.Spec{Path: c.config.Etcd, Log: c.logPath("etcd"), Supervise: true, Args: []string{
		"--name=lab",
		"--data-dir=" + c.path("etcd"),
		"--listen-client-urls=" + c.etcdURL,
		"--advertise-client-urls=" + c.etcdURL,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=lab=" + peerURL,
		// A lone member waits out an election before it serves.
		"--heartbeat-interval=20",
		"--election-timeout=100",
		"--unsafe-no-fsync", // the data ends with the lab
		"--logger=zap",
	}})
	if err := c.etcd.Start(); err != nil {
		return err
	}
	if err := waitUntil(ctx, func() bool { return healthy(ctx, c.probes, c.etcdURL+"/health") }); err != nil {
		return fmt.Errorf("waiting for etcd: %w; its log ends:\n%s", err, c.etcd.LogTail(10))
	}
	return nil
}
