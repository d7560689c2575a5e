package engine

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/internal/runtime/decision"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// A field that JSON passes over would be lost in a checkpoint, and only a large rollout would show it.
func TestACoreRemembersNothingOutsideItsJSON(t *testing.T) {
	// These hold the cache, what Revive derives, and what lasts for one step.
	excused := []string{"decision.Base", "core.ParsedSpec", "core.Core.Capacity", "core.Core.rules"}
	var walk func(reflect.Type)
	walk = func(of reflect.Type) {
		switch kind := of.Kind(); {
		case slices.Contains(excused, of.String()), of.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		case kind == reflect.Map:
			walk(of.Key())
			fallthrough
		case kind == reflect.Pointer, kind == reflect.Slice:
			walk(of.Elem())
		case kind == reflect.Struct && !of.Implements(reflect.TypeFor[json.Marshaler]()):
			for f := range of.Fields() {
				if name := of.String() + "." + f.Name; slices.Contains(excused, name) {
					continue
				} else if (!f.IsExported() && !f.Anonymous) || f.Tag.Get("json") == "-" {
					t.Errorf("%s is not in the core's JSON", name)
				}
				walk(f.Type)
			}
		}
	}
	for _, role := range []decision.Role{rollout.Role, drain.Role, skewcore.Role} {
		walk(reflect.TypeOf(role.New()))
	}
}
