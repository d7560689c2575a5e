package version

// etcd 3.6 reads its list of members from a different store than 3.5 does. If the two stores disagree, removed members
// come back, and can cost quorum. Both the planner and the kubeadm driver guard that upgrade with these versions.
var (
	// EtcdSafeFor36 is the first etcd that repairs such a disagreement when it starts. Every member must run it before Etcd36.
	EtcdSafeFor36 = Read("3.5.26")
	Etcd36        = Read("3.6")
)
