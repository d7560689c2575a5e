package cluster

// Offer is what one node can install of one minor, as its agent found just now.
type Offer struct {
	Versions []string `json:"versions,omitempty"`
	// AndOlder says that a release channel named only its newest release, and that the source keeps the earlier ones.
	AndOlder bool `json:"andOlder,omitempty"`
	// Error is why nothing was found, with the fix.
	Error string `json:"error,omitempty"`
}
