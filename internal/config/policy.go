package config

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// Policy returns the built-in policy of that name, or else the one in the file at that path. For "" it returns nil.
func Policy(name string) (*events.Policy, error) {
	if name == "" {
		return nil, nil
	}
	if p, builtin := skew.Builtin(name); builtin {
		return &p, nil
	}
	// A limit that is left out must not be confused with one of zero, which would forbid every upgrade.
	const unset = -1 << 30
	p := events.Policy{Name: "custom", Base: skew.Upstream.Base}
	p.Kubelet, p.KubeProxy, p.ControllerManager, p.Scheduler, p.APIServer = unset, unset, unset, unset, unset
	if err := Load(name, &p); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("policy %q is not upstream, openshift, or a file that exists", name)
	} else if err != nil {
		return nil, err
	}
	if _, taken := skew.Builtin(p.Name); taken {
		return nil, fmt.Errorf("reading %s: %s is the name of a built-in policy: give it as base, and choose another name", name, p.Name)
	}
	p.Base = strings.ToLower(strings.TrimSpace(p.Base))
	for _, limit := range []*int{&p.Kubelet, &p.KubeProxy, &p.ControllerManager, &p.Scheduler, &p.APIServer} {
		switch *limit {
		case 0:
			return nil, fmt.Errorf("reading %s: a lag of 0 would forbid every minor upgrade: give 1 or more, or leave the key out", name)
		case unset:
			*limit = 0
		}
	}
	if err := skew.ValidatePolicy(p); err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return &p, nil
}
