package journal

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/buildinfo"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const (
	checkpointBucket = "REFIT_CHECKPOINTS"
	// A checkpoint is due after this many bytes of entries, or this much time spent deciding them. A replay would repeat both.
	checkpointEvery, checkpointAfter = 16 << 20, 1500 * time.Millisecond
	// checkpointLife expires the checkpoints of finished rollouts, and partial ones from a writer that died.
	checkpointLife = 24 * time.Hour
	checkpointTime = 30 * time.Second
)

// Checkpoint is a core's state after some entry, taken once that entry's events were published. It is only an
// optimisation: if there is none, or it is from another release, the journal is replayed from its start.
type Checkpoint struct {
	Cursor map[string]uint64
	// Memory is the core's JSON form.
	Memory json.RawMessage
	Cache  []cluster.Change `json:"-"`
}

// checkpointHeader is the first value of a stored checkpoint. The objects of the cache follow it.
type checkpointHeader struct {
	Checkpoint
	Writer         string
	Sequence, Step uint64
}

func writer() string { return fmt.Sprint(buildinfo.Version(), " ", decision.Version) }

// Long reports whether enough has been appended since the last checkpoint to make a new one worthwhile.
func (j *Journal) Long() bool {
	return (j.unsaved >= checkpointEvery || j.deciding >= checkpointAfter) && !j.saving.Load()
}

// Save stores a checkpoint of the latest entry, in the background.
func (j *Journal) Save(ctx context.Context, c Checkpoint) {
	h := checkpointHeader{c, writer(), j.last, j.step}
	j.unsaved, j.deciding = 0, 0
	j.saving.Store(true)
	go func() {
		defer j.saving.Store(false)
		if err := j.save(ctx, h); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("no checkpoint was stored, so a restart will take longer")
		}
	}()
}

func (j *Journal) save(ctx context.Context, h checkpointHeader) error {
	ctx, cancel := context.WithTimeout(ctx, checkpointTime)
	defer cancel()
	var packed bytes.Buffer
	w := s2.NewWriter(&packed, s2.WriterConcurrency(1))
	values := json.NewEncoder(w)
	err := values.Encode(h)
	for at := 0; at < len(h.Cache) && err == nil; at++ {
		err = values.Encode(&h.Cache[at])
	}
	stream, streamErr := j.js.Stream(ctx, events.StreamJournal)
	if err = cmp.Or(err, w.Close(), streamErr); err != nil {
		return err
	}
	config := jetstream.ObjectStoreConfig{Bucket: checkpointBucket, TTL: checkpointLife, Replicas: stream.CachedInfo().Config.Replicas}
	bucket, err := j.js.CreateOrUpdateObjectStore(ctx, config)
	if err == nil {
		_, err = bucket.PutBytes(ctx, j.checkpointName(), packed.Bytes())
	}
	return err
}

func (j *Journal) checkpointName() string { return strings.TrimPrefix(j.subject, "refit.journal.") }

// Prefetch begins to load the checkpoint that the next [Journal.Resume] will offer.
func (j *Journal) Prefetch(ctx context.Context) {
	fetch := sync.OnceValues(func() (checkpointHeader, error) { return j.load(ctx) })
	j.prefetched = fetch
	go func() { _, _ = fetch() }()
}

// Resume calls take with the latest checkpoint, if there is one. If take succeeds, [Journal.Read] continues after it.
func (j *Journal) Resume(ctx context.Context, take func(Checkpoint) error) {
	if j.prefetched == nil {
		j.Prefetch(ctx)
	}
	h, err := j.prefetched()
	if j.prefetched = nil; err == nil && h.Writer == writer() {
		if err = take(h.Checkpoint); err == nil {
			j.last, j.step = h.Sequence, h.Step
		}
	}
	if err != nil && !errors.Is(err, jetstream.ErrBucketNotFound) && !errors.Is(err, jetstream.ErrObjectNotFound) {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("the checkpoint cannot be used, so the journal is read from its start")
	}
}

func (j *Journal) load(ctx context.Context) (h checkpointHeader, _ error) {
	ctx, cancel := context.WithTimeout(ctx, checkpointTime)
	defer cancel()
	asking, answered := context.WithTimeout(ctx, 2*time.Second)
	defer answered()
	bucket, err := j.js.ObjectStore(asking, checkpointBucket)
	if err != nil {
		return h, err
	}
	packed, err := bucket.GetBytes(ctx, j.checkpointName())
	if err != nil {
		return h, err
	}
	values := jsontext.NewDecoder(bufio.NewReaderSize(s2.NewReader(bytes.NewReader(packed)), 1<<16))
	for err = jsonv2.UnmarshalDecode(values, &h); err == nil; {
		var change cluster.Change
		if err = jsonv2.UnmarshalDecode(values, &change); errors.Is(err, io.EOF) {
			return h, nil
		}
		h.Cache = append(h.Cache, change)
	}
	return h, err
}
