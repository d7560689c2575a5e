package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// documentedFile returns the manual's example of a rollout file.
func documentedFile(t *testing.T) []byte {
	page, err := os.ReadFile("../../docs/rollouts.md")
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?s)```yaml\n(to: .*?)```").FindSubmatch(page)[1]
}

func TestEachFieldOfTheSpecIsEitherDocumentedOrNotInTheFile(t *testing.T) {
	example := documentedFile(t)
	spec, pacing := reflect.TypeFor[events.Spec](), reflect.TypeFor[events.Pacing]()
	for _, field := range slices.Concat(reflect.VisibleFields(spec), reflect.VisibleFields(pacing)) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if documented := regexp.MustCompile("(?m)^" + key + ":").Match(example); documented == slices.Contains(notInFile, key) {
			t.Errorf("the key %s must be in either docs/rollouts.md or notInFile", key)
		}
	}
}

func TestTheDocumentedFileFillsTheSpecBeneathTheFlags(t *testing.T) {
	path, flags := filepath.Join(t.TempDir(), "rollout.yaml"), pflag.NewFlagSet("", pflag.ContinueOnError)
	in := newSpecInput(events.KindUpgrade, flags)
	if err := os.WriteFile(path, documentedFile(t), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := flags.Parse([]string{"--rollout", path, "--canary", "2", "--exclude", "node/W-8"}); err != nil {
		t.Fatal(err)
	}
	spec, err := in.resolve(flags, nil)
	if err == nil {
		_, err = rollout.Check(spec)
	}
	fromFile := spec.Target == "1.34.3" && spec.Policy.Name == "upstream" && spec.BeforeDrain[0].Action == "leave-lb" &&
		len(spec.Pacing.Gates) == 2 && spec.Pacing.Limits[0].MaxUnavailable == "1" && in.Assume.PodStart > 0
	if err != nil || !fromFile || spec.Pacing.Canary != 2 || !slices.Equal(spec.Exclude, []string{"w-8"}) {
		t.Errorf("got %+v, %v", spec, err)
	}
}
