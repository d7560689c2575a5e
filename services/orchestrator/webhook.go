package orchestrator

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

const (
	// maxNoticeAge is the age at which a notice that could not be delivered is given up.
	maxNoticeAge = time.Hour
	postTimeout  = 10 * time.Second
	// postEvery keeps within Slack's limit of one message a second.
	postEvery = time.Second
)

var posts = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "refit_webhook_posts_total", Help: "Notices for the webhook: delivered, to be retried, or dropped.",
}, []string{"result"})

// Webhook tells people when a rollout starts, is blocked, fails and is done. Its URL is a secret, and is never logged.
type Webhook struct {
	url string
	// name identifies the cluster in each message.
	name string
	// delivered holds the topics of each open rollout that have been delivered.
	delivered map[string]map[string]bool
}

func LoadWebhook(path, name string) (*Webhook, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: give --webhook-file a file that holds the URL", err)
	}
	defer file.Close()
	text, err := input.Text(file, 8<<10)
	if err != nil {
		return nil, fmt.Errorf("reading the webhook's URL from %s: %w", path, err)
	}
	address := strings.TrimSpace(string(text))
	if u, err := url.Parse(address); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return nil, fmt.Errorf("%s must hold one http or https URL, and nothing else", path)
	}
	return &Webhook{url: address, name: name, delivered: map[string]map[string]bool{}}, nil
}

// Run delivers each notice at least once, in order, until the context ends. NATS keeps its place through a change of leader.
func (w *Webhook) Run(ctx context.Context, log *events.Log) {
	subjects := []string{"refit.log.*._.rollout.*", "refit.log.*.*.node.changed", "refit.log.*.*.drain.blocked"}
	query := events.Query{Since: time.Now().Add(-time.Minute), Subjects: subjects}
	for pause := postEvery; ctx.Err() == nil; pause = min(2*pause, time.Minute) {
		err := log.Consume(ctx, auth.WebhookConsumer, query, func(e events.Event) error {
			err := w.deliver(ctx, e)
			if err == nil {
				pause = postEvery
			}
			return err
		})
		if ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the webhook will be tried again")
		}
		_ = conn.Sleep(ctx, pause)
	}
}

func (w *Webhook) deliver(ctx context.Context, e events.Event) error {
	n, _ := status.NoticeOf(e)
	if n.Kind == "" || n.Kind == status.Routine || w.delivered[e.Rollout][n.Topic] {
		return nil
	}
	status, err := 0, errors.New("it is over an hour old")
	if time.Since(e.Time) < maxNoticeAge {
		status, err = w.post(ctx, e, n)
	}
	switch refused := status/100 == 4 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout; {
	case err == nil:
		posts.WithLabelValues("delivered").Inc()
	case refused || status/100 == 3 || time.Since(e.Time) >= maxNoticeAge:
		posts.WithLabelValues("dropped").Inc()
		zerolog.Ctx(ctx).Error().Err(err).Str("event", e.ID).Msg("a notice is dropped: check the webhook's URL")
		return nil
	default:
		posts.WithLabelValues("retried").Inc()
		return err
	}
	w.remember(e, n)
	_ = conn.Sleep(ctx, postEvery)
	return nil
}

func (w *Webhook) remember(e events.Event, n status.Notice) {
	if _, last := e.Data.(*events.RolloutFinished); last {
		delete(w.delivered, e.Rollout)
	} else if n.Topic != "" {
		if w.delivered[e.Rollout] == nil {
			w.delivered[e.Rollout] = map[string]bool{}
		}
		w.delivered[e.Rollout][n.Topic] = true
	}
}

// slackText keeps text from the cluster from becoming a mention or a link.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (w *Webhook) post(ctx context.Context, e events.Event, n status.Notice) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	sender, node := strings.TrimSpace("Refit "+w.name), strings.TrimPrefix(e.Node+": ", ": ")
	text := fmt.Sprintf("%s %s: %s%.3000s (rollout %s)", sender, n.Kind, node, n.Text, e.Rollout)
	body, err := json.Marshal(struct {
		Text   string `json:"text"`
		Markup bool   `json:"mrkdwn"`
	}{Text: slackText.Replace(text)})
	request, requestErr := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil || requestErr != nil {
		return 0, errors.New("no request can be made of its URL")
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Refit-Kind": {string(n.Kind)}, "Refit-Rollout": {e.Rollout},
		"Refit-Event": {url.PathEscape(e.ID)},
	}
	// An http.Client would follow a redirect with a GET, and its errors would include the secret URL.
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %s", response.Status)
	}
	return response.StatusCode, err
}
