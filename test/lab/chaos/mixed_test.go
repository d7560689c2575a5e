//go:build chaos

package chaos

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

var earlier = flag.String("earlier", "", "the folder with an earlier release's programs")

func TestAgentsAndServicesOfTwoReleasesWorkTogether(t *testing.T) {
	if *earlier == "" {
		t.Skip("run make test-mixed")
	}
	for name, old := range map[string][]string{"earlier agents": {lab.Agents}, "earlier services": services} {
		t.Run(name, func(t *testing.T) {
			c := labtest.Shared(t, scenario.Group{Count: 4, Kubelet: oldKubelet})
			c.Run(workloads...)
			mixed := t.TempDir()
			for _, program := range append([]string{lab.Agents, "lab-host"}, services...) {
				from := labtest.Bin()
				if slices.Contains(old, program) {
					from = *earlier
				}
				c.Must(os.Symlink(filepath.Join(from, program), filepath.Join(mixed, program)))
			}
			c.InstallWith(lab.Options{Bin: mixed, AgentsReadAllPods: slices.Contains(old, lab.Agents)})
			c.Refit("upgrade", "--to", labtest.Version, "--yes", "--surge", "--max-unavailable=2").Exits(0, "succeeded")
			c.Refit("maintain", "w-1", "--action", "patch", "--reboot", "--surge").Exits(0, "node/w-1 returned")
			c.WantCordoned()
		})
	}
}
