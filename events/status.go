package events

import "time"

// Reporter says who observed a node.
type Reporter string

// The reporters.
const (
	ReporterAgent Reporter = "agent"
	// ReporterStandIn is the skew service, which reports from the API server for a node whose agent is absent or silent.
	ReporterStandIn Reporter = "stand-in"
)

// The components whose versions Refit tracks.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Etcd              = "etcd"
	KubeProxy         = "kube-proxy"
	Kubelet           = "kubelet"
)

// KubeletStatus is what runs on one node. An agent repeats it as its heartbeat.
type KubeletStatus struct {
	NodeUID  string   `json:"nodeUID"`
	Reporter Reporter `json:"reporter"`
	// Version is the running kubelet's; Installed is the one on disk, where the driver can tell.
	Version   string `json:"version"`
	Installed string `json:"installed,omitempty"`
	BootID    string `json:"bootID,omitempty"`
	Ready     bool   `json:"ready"`
	// Heartbeat is the kubelet's last renewal of its Lease, by the node's clock.
	// It is reported only while a rollout has the node in progress.
	Heartbeat  time.Time   `json:"heartbeat,omitzero"`
	Components []Component `json:"components,omitempty"`
	// Network are the node's kube-proxy and CNI pods.
	Network []NetworkPod `json:"network,omitempty"`
	// Working is the command that the agent is running or has yet to run, if any.
	Working string `json:"working,omitempty"`
	// RebootPending says that the host asks for a reboot. Only an agent can tell.
	RebootPending bool `json:"rebootPending,omitempty"`
	// Driver is absent from a report by [ReporterStandIn].
	Driver *Driver `json:"driver,omitempty"`
}

// Component is a control-plane component, or kube-proxy, on one node.
type Component struct {
	Name string `json:"name"`
	// Version is what its container runs, not what its pod asks for. It is empty if that cannot be told.
	Version string `json:"version"`
	Ready   bool   `json:"ready"`
	// Endpoint is an API server's own host and port.
	Endpoint string `json:"endpoint,omitempty"`
}

// NetworkPod is a pod that the networking of a node's other pods may depend on.
type NetworkPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// DaemonSet is empty for a static pod.
	DaemonSet string `json:"daemonSet,omitempty"`
	KubeProxy bool   `json:"kubeProxy,omitempty"`
	Ready     bool   `json:"ready"`
	// Trouble is the kubelet's reason why the pod is not ready.
	Trouble string `json:"trouble,omitempty"`
	// Container is the id of its first container, which is new after each restart.
	Container string `json:"container,omitempty"`
}

// Driver describes what an agent can do to its host.
type Driver struct {
	Name string `json:"name"`
	// Commands are the kinds of host work that it is set up for, and Actions its named actions.
	Commands []CommandKind `json:"commands,omitempty"`
	Actions  []string      `json:"actions,omitempty"`
	// Versions are those that it can install, if it can list them.
	Versions []string `json:"versions,omitempty"`
	// FindsVersions says that it lists none, and looks in its repository or release channel when it is asked.
	FindsVersions bool `json:"findsVersions,omitempty"`
	// MaxMinorJump is how many minors a kubelet may move at once. Zero leaves that to the skew policy.
	MaxMinorJump int `json:"maxMinorJump,omitempty"`
	// Combined says that control plane and kubelet are one step, for which the node is drained.
	Combined bool `json:"combined,omitempty"`
	// Resumes says that an upgrade or a rollback that was interrupted is finished by another command of the same kind.
	Resumes bool `json:"resumes,omitempty"`
	// Expect gives, by Kubernetes version and then component, the versions that
	// differ from Kubernetes' own. [Unmanaged] marks a component that the driver leaves alone.
	Expect map[string]map[string]string `json:"expect,omitempty"`
}

// Unmanaged stands for a version in [Driver.Expect].
const Unmanaged = "unmanaged"

// PodStatus is one page of a node's pods. It replaces all earlier reports of the
// pods on that page: those for which [PodPage] gives Page.
type PodStatus struct {
	NodeUID  string   `json:"nodeUID"`
	Reporter Reporter `json:"reporter"`
	Page     int      `json:"page"`
	Pages    int      `json:"pages"`
	Pods     []Pod    `json:"pods"`
}

// MaxPodPages is the most pages that a node's pods are spread over.
const MaxPodPages = 16

// PodPage returns the page on which a pod is reported: the sum of its UID's bytes, modulo pages.
func PodPage(uid string, pages int) int {
	sum := 0
	for _, b := range []byte(uid) {
		sum += int(b)
	}
	return sum % pages
}

// Pod is what a drain needs to know of a pod.
type Pod struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	UID       string            `json:"uid"`
	Node      string            `json:"node,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// OwnerKind and OwnerName name its controller. A Deployment is named in place of its ReplicaSet.
	OwnerKind string `json:"ownerKind,omitempty"`
	OwnerName string `json:"ownerName,omitempty"`
	Phase     string `json:"phase"`
	Ready     bool   `json:"ready,omitempty"`
	// Trouble is the scheduler's or the kubelet's reason why the pod is not running or not ready.
	Trouble string `json:"trouble,omitempty"`
	// Deleted is set on a terminating pod: the time by which it should be gone.
	Deleted    time.Time `json:"deleted,omitzero"`
	Finalizers []string  `json:"finalizers,omitempty"`
	Priority   int32     `json:"priority,omitempty"`
	Mirror     bool      `json:"mirror,omitempty"`
	EmptyDir   bool      `json:"emptyDir,omitempty"`
	// DoNotDisrupt says that it has the annotation karpenter.sh/do-not-disrupt. DoNotDisruptUntil is when that lapses, if it does.
	DoNotDisrupt      bool      `json:"doNotDisrupt,omitempty"`
	DoNotDisruptUntil time.Time `json:"doNotDisruptUntil,omitzero"`
	// Claims are PersistentVolumeClaims that outlast the pod, and that its replacement mounts. EphemeralClaims are deleted with it.
	Claims          []string `json:"claims,omitempty"`
	EphemeralClaims []string `json:"ephemeralClaims,omitempty"`
	// Placement is the pod's resource requests and scheduling constraints, in a form that is Refit's own.
	Placement string `json:"placement,omitempty"`
}

// Key returns "namespace/name".
func (p *Pod) Key() string { return p.Namespace + "/" + p.Name }

// Pool is a named set of nodes whose upgrade and maintenance can be paused. It outlives rollouts.
type Pool struct {
	Name     string `json:"name"`
	Selector string `json:"selector"`
	Paused   bool   `json:"paused"`
	User     string `json:"user,omitempty"`
}

func (*KubeletStatus) name() string { return "kubelet.status" }
func (*PodStatus) name() string     { return "pod.status" }
func (*Pool) name() string          { return "pool.changed" }
