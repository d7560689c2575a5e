package events

import "time"

// ClusterStatus is the skew service's latest report on the cluster's versions.
type ClusterStatus struct {
	// Revision grows with every change.
	Revision uint64 `json:"revision,omitempty"`
	Policy   Policy `json:"policy"`
	// Current advances only when every component of every node has reached a version. It is "Unknown" if it cannot be observed.
	Current    string              `json:"current"`
	Desired    string              `json:"desired,omitempty"`
	Conditions []Condition         `json:"conditions"`
	Components []ComponentVersions `json:"components"`
	APIServers []APIServerInstance `json:"apiServers"`
	// History lists the latest upgrades, newest first.
	History []Upgrade `json:"history,omitempty"`
}

// VersionsChanged is the log's permanent copy of a [ClusterStatus].
type VersionsChanged struct{ ClusterStatus }

// Policy is a set of skew limits, in minors. A limit of zero is taken from Base.
type Policy struct {
	Name string `json:"name"`
	// Base is "upstream" or "openshift".
	Base              string `json:"base"`
	Kubelet           int    `json:"kubelet,omitempty"`
	KubeProxy         int    `json:"kubeProxy,omitempty"`
	ControllerManager int    `json:"controllerManager,omitempty"`
	Scheduler         int    `json:"scheduler,omitempty"`
	APIServer         int    `json:"apiServer,omitempty"`
}

// The condition types.
const (
	Upgradeable = "Upgradeable"
	Progressing = "Progressing"
	Degraded    = "Degraded"
	Available   = "Available"
)

// The values of [Condition.Status]. Unknown also stands for a version that cannot be observed.
const (
	True    = "True"
	False   = "False"
	Unknown = "Unknown"
)

// Condition follows Kubernetes' conventions, and names the nodes behind it.
type Condition struct {
	Type    string   `json:"type"`
	Status  string   `json:"status"`
	Reason  string   `json:"reason"`
	Message string   `json:"message"`
	Nodes   []string `json:"nodes"`
	// MoreNodes counts those left out of Nodes to keep an event small.
	MoreNodes          int       `json:"moreNodes,omitempty"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
}

// ComponentVersions is one component across the cluster.
type ComponentVersions struct {
	Name string `json:"name"`
	// Current is the oldest version that an instance runs.
	Current string `json:"current"`
	Desired string `json:"desired,omitempty"`
	// Running counts instances by version, as they print it.
	Running map[string]int `json:"running"`
}

// APIServerInstance is one API server, and the version that it gives for itself.
type APIServerInstance struct {
	Node     string `json:"node,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	// Version is empty while the instance does not answer.
	Version string `json:"version"`
	// Emulates is the older minor whose behaviour it has been told to keep, if any.
	Emulates string `json:"emulates,omitempty"`
}

// Upgrade is one entry of the version history.
type Upgrade struct {
	Rollout string `json:"rollout"`
	From    string `json:"from"`
	Version string `json:"version"`
	// State is "Completed" once everything runs Version, and "Partial" until then.
	State string `json:"state"`
	// Outcome and Finished are set when the rollout has ended.
	Outcome  Outcome   `json:"outcome,omitempty"`
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
}

// VerdictRequested asks whether the event's node may move a part to a version now.
type VerdictRequested struct {
	Part    Part   `json:"part"`
	Version string `json:"version"`
}

// Verdict answers the [VerdictRequested] that is its cause.
type Verdict struct {
	Allowed bool     `json:"allowed"`
	Reason  string   `json:"reason"`
	Nodes   []string `json:"nodes,omitempty"`
	// Findings are about the APIs that a hop removes. They have no part in Allowed.
	Findings []Finding `json:"findings,omitempty"`
}

func (*ClusterStatus) name() string    { return "cluster.status" }
func (*VersionsChanged) name() string  { return "versions.changed" }
func (*VerdictRequested) name() string { return "verdict.requested" }
func (*Verdict) name() string          { return "verdict.given" }
