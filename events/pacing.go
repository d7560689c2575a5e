package events

// Pacing slows a rollout beyond what MaxUnavailable and the PodDisruptionBudgets require.
type Pacing struct {
	// Limits bound the unavailable nodes among those that a selector picks.
	Limits []Limit `json:"limits,omitempty"`
	// OneZone keeps the nodes in progress within one zone.
	OneZone bool `json:"oneZone,omitempty"`
	// Canary is how many workers go first in each step, one at a time.
	Canary int `json:"canary,omitempty"`
	// Soak is how long a node must be back in service before it counts as done. CanarySoak replaces it for canaries.
	Soak       Duration `json:"soak,omitempty"`
	CanarySoak Duration `json:"canarySoak,omitempty"`
	// MaxFailures is the number of failed nodes at which the rollout pauses. Zero means 1.
	MaxFailures int `json:"maxFailures,omitempty"`
	// Gates must all be open for a node to start.
	Gates []Gate `json:"gates,omitempty"`
	// Windows, if any, are when nodes may be in progress. A node starts only if NodeTime,
	// or the longest that a node has taken so far, fits in what is left of one.
	Windows  []Window `json:"windows,omitempty"`
	NodeTime Duration `json:"nodeTime,omitempty"`
	// Freezes are when no node may be in progress, even in a window. A node starts only if it fits before the next one.
	Freezes []Freeze `json:"freezes,omitempty"`
}

// Limit is the most nodes of one pool that may be unavailable.
type Limit struct {
	Selector string `json:"selector"`
	// MaxUnavailable is a number, or a percentage of the pool.
	MaxUnavailable string `json:"maxUnavailable"`
}

// Gate is closed while a Prometheus query returns anything, or cannot be answered.
type Gate struct {
	// Prometheus is the server's base URL.
	Prometheus string `json:"prometheus"`
	// Query is PromQL. Alerts is instead a regular expression for the names of alerts that must not be firing.
	Query  string `json:"query,omitempty"`
	Alerts string `json:"alerts,omitempty"`
}

// Window is a recurring span of time. It has either Days, Start and End, or Cron and Duration.
type Window struct {
	// Days are those on which it opens, such as "Sat", "Saturday" or "second Tuesday". None means every day.
	Days []string `json:"days,omitempty"`
	// Start and End are like "22:00". An End no later than Start is on the next day.
	Start string `json:"start"`
	End   string `json:"end"`
	// Cron is when the window opens, in five fields, and Duration is how long it then stays open.
	Cron     string   `json:"cron,omitempty"`
	Duration Duration `json:"duration,omitempty"`
	// TimeZone is an IANA name, such as "Europe/Paris".
	TimeZone string `json:"timeZone"`
}

// Freeze is a span of dates in which no node is worked on.
type Freeze struct {
	// Name is shown while a rollout waits for the freeze to end.
	Name string `json:"name,omitempty"`
	// From and To are like "2026-12-20" or "2026-12-20 18:00". A To with no time includes that whole day.
	From string `json:"from"`
	To   string `json:"to"`
	// TimeZone is an IANA name, such as "Europe/Paris".
	TimeZone string `json:"timeZone"`
}
