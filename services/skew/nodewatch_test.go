package skew

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestAHopsVerdictWaitsForAWatchThatIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		told, listings := 0, 0
		w := &nodeWatch{put: func(changes ...cluster.Change) { told += len(changes) }, kubelets: map[string]string{}}
		w.note(cluster.Change{Node: &cluster.Node{Name: "gone", Kubelet: "v1.34.3"}})
		err := w.catchUp(t.Context(), func(context.Context) (map[string]string, error) {
			switch listings++; listings {
			case 1:
				return map[string]string{"gone": "v1.34.3"}, errors.New("the API server is restarting")
			case 3:
				w.note(cluster.Change{Node: &cluster.Node{Name: "late", Kubelet: "v1.30.3"}})
			case 4:
				w.note(cluster.Change{Node: &cluster.Node{Name: "gone"}, Gone: true})
			}
			return map[string]string{"late": "v1.30.3"}, nil
		})
		if err != nil || listings != 4 || told != 3 {
			t.Errorf("it ended with %v after %d listings, having passed on %d changes", err, listings, told)
		}
		if w.catchUp(t.Context(), func(context.Context) (map[string]string, error) { return nil, nil }) == nil {
			t.Error("a watch that never catches up passed for current")
		}
	})
}
