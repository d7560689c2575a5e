package controlplane

import (
	"slices"
	"strconv"
)

const (
	caFile          = "ca.crt"
	caKeyFile       = "ca.key"
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
	tokenKeyFile    = "service-accounts.key"
	auditPolicyFile = "audit-policy.yaml"
)

func (i *Instance) flags(program string, port int) []string {
	serving := []string{
		"--bind-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(port),
		"--tls-cert-file=" + i.plane.path(servingCertFile),
		"--tls-private-key-file=" + i.plane.path(servingKeyFile),
		"--profiling=false",
	}
	switch program {
	case APIServer:
		return slices.Concat(serving, i.apiServerFlags())
	case ControllerManager:
		return slices.Concat(serving, i.electedFlags(program), i.controllerManagerFlags())
	default:
		return slices.Concat(serving, i.electedFlags(program))
	}
}

func (i *Instance) apiServerFlags() []string {
	return []string{
		"--etcd-servers=" + i.plane.etcdURL,
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", // Endpoints may not hold a loopback address
		"--service-cluster-ip-range=10.96.0.0/16",
		"--client-ca-file=" + i.plane.path(caFile),
		"--authorization-mode=Node,RBAC",
		"--allow-privileged=true",
		"--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + i.plane.path(tokenKeyFile),
		"--service-account-signing-key-file=" + i.plane.path(tokenKeyFile),
		"--audit-policy-file=" + i.plane.path(auditPolicyFile),
		"--audit-log-path=" + i.auditLog(),
		"--audit-log-maxsize=100000",                   // never rotate
		"--shutdown-watch-termination-grace-period=1s", // else open watches delay a stop by a minute
	}
}

func (i *Instance) electedFlags(program string) []string {
	return []string{
		"--kubeconfig=" + i.kubeconfig(program),
		"--authorization-always-allow-paths=/healthz,/metrics",
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
		"--leader-elect-lease-duration=15s",
		"--leader-elect-renew-deadline=12s",
		"--leader-elect-retry-period=400ms",
	}
}

func (i *Instance) controllerManagerFlags() []string {
	return []string{
		"--root-ca-file=" + i.plane.path(caFile),
		"--cluster-signing-cert-file=" + i.plane.path(caFile), // for the real kubelets that guests run
		"--cluster-signing-key-file=" + i.plane.path(caKeyFile),
		"--service-account-private-key-file=" + i.plane.path(tokenKeyFile),
		"--flex-volume-plugin-dir=" + i.plane.path("volume-plugins"), // the default is under /usr, and is created
		"--node-monitor-period=1s",
		"--node-monitor-grace-period=" + i.plane.config.NodeGrace.String(),
	}
}
