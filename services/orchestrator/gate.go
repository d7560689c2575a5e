package orchestrator

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const (
	queryTimeout = 10 * time.Second
	maxAnswer    = 8 << 20
)

// query asks Prometheus about a gate.
func query(ctx context.Context, e decision.Effect) decision.Outcome {
	series, err := firing(ctx, *e.Query)
	if err != nil {
		return decision.Outcome{Effect: e, Answer: decision.Errored, Message: cluster.Clip(err.Error())}
	}
	series, _ = decision.Listed(series)
	return decision.Outcome{Effect: e, Answer: decision.Done, Series: series}
}

func firing(ctx context.Context, g events.Gate) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	expression := cmp.Or(g.Query, fmt.Sprintf(`ALERTS{alertstate="firing",alertname=~%q}`, g.Alerts))
	address := strings.TrimSuffix(g.Prometheus, "/") + "/api/v1/query?" + url.Values{"query": {expression}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Status, Error string
		Data          struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&answer); err != nil {
		const advice = "check the URL, and that the query returns a vector"
		return nil, fmt.Errorf("%s gave %s, and no list of series: %s", g.Prometheus, response.Status, advice)
	}
	if answer.Status != "success" {
		return nil, fmt.Errorf("%s gave %s: %s", g.Prometheus, response.Status, answer.Error)
	}
	var names []string
	for _, series := range answer.Data.Result {
		names = append(names, cluster.Clip(cmp.Or(series.Metric["alertname"], expression)))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
