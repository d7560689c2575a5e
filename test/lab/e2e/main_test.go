// Package e2e runs Refit's programs against real control planes, with simulated kubelets and hosts.
package e2e

import (
	"os"
	"testing"

	"github.com/refit-k8s/refit/test/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }
