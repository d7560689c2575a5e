// Package eviction decides what a drain does with each pod, and explains why a pod is not evicted.
// The drain service, refit plan and refit why all use it.
//
// A pod that is still on a draining node is in one of these cases. [Rules.Obstacles] reports them.
//
//	Case                                             Decided by           Explained in
//	it may stay: a DaemonSet's, static, or skipped   [Rules.TreatmentOf]  (it holds up nothing)
//	evicting it needs a flag, such as --force        [Rules.TreatmentOf]  treatment.go
//	a rule or an annotation says to wait for it      [Rules.TreatmentOf]  obstacles.go
//	its PodDisruptionBudget (PDB) allows no eviction [Rules.CheckPDBs]    pdb.go, then surge.go and operators.go
//	it is evicted, and still terminating             the kubelet          obstacles.go
//
// operators.go is about Kubernetes operators that move a pod themselves, and surge.go about --surge, which adds a replica.
// A running drain has a few more reasons to wait, such as the order of pods and a backoff after a refusal.
// Those are in services/drain/core/evict.go.
package eviction
