package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scenario is one file under scenarios/.
type scenario struct {
	name    string
	About   string `yaml:"about"`
	Rig     string `yaml:"rig"`
	Install string `yaml:"install"` // apt or dnf
	Workers int    `yaml:"workers"`
	Values  string `yaml:"values"` // the chart's, over those in manifests/values.yaml
	Steps   []step `yaml:"steps"`
}

// step does one of these things: run, await, power, registry or check.
type step struct {
	// Run is a script for the guest that On names, or else for this machine, where it has refit, kubectl and helm.
	Run string `yaml:"run"`
	On  string `yaml:"on"`
	// As starts the script in the background. A later step awaits it by that name.
	As    string `yaml:"as"`
	Await string `yaml:"await"`
	// What a script must do. With Until it is run again until it does.
	Exits  int       `yaml:"exits"`
	Prints []pattern `yaml:"prints"`
	Lacks  []pattern `yaml:"lacks"`
	Until  bool      `yaml:"until"`

	Power    string `yaml:"power"`    // cut or restore, for the guest that On names
	Registry string `yaml:"registry"` // down or up
	Check    *check `yaml:"check"`
}

// pattern is a regular expression in which ^ and $ match at each line.
type pattern struct{ *regexp.Regexp }

func (p *pattern) UnmarshalYAML(node *yaml.Node) (err error) {
	p.Regexp, err = regexp.Compile("(?m)" + node.Value)
	return err
}

// series is scenarios that are played in order on one rig, each on the cluster that the last has left.
type series []scenario

// loadScenarios reads a series for each name. A name joins several scenarios with +.
func loadScenarios(dir string, names []string) ([]series, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var all []string
	for _, file := range files {
		all = append(all, strings.TrimSuffix(file.Name(), ".yaml"))
	}
	if len(names) == 0 {
		names = all
	}
	loaded := make([]series, len(names))
	for at, joined := range names {
		for name := range strings.SplitSeq(joined, "+") {
			text, err := os.ReadFile(filepath.Join(dir, name+".yaml"))
			if err != nil {
				return nil, fmt.Errorf("there is no scenario %q: choose from %s", name, strings.Join(all, ", "))
			}
			s, err := parseScenario(text)
			if err != nil {
				return nil, fmt.Errorf("reading scenario %s: %w", name, err)
			}
			s.name = name
			loaded[at] = append(loaded[at], s)
			if first := loaded[at][0]; s.Rig != first.Rig || s.Install != first.Install || s.Workers != first.Workers {
				return nil, fmt.Errorf("%s needs other hosts than %s: run them apart, with a space in place of the +", name, first.name)
			}
		}
	}
	return loaded, nil
}

func parseScenario(text []byte) (scenario, error) {
	s := scenario{Install: "apt", Workers: 1}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	switch err := decoder.Decode(&s); {
	case err != nil:
		return s, err
	case rigs[s.Rig] == nil:
		return s, fmt.Errorf("rig is %q: write workers, cluster or compose", s.Rig)
	case installScripts[s.Install] == "":
		return s, fmt.Errorf("install is %q: write apt or dnf", s.Install)
	case s.Workers < 1 || s.Workers >= len(guestNames):
		return s, fmt.Errorf("workers is %d: give 1 or 2", s.Workers)
	}
	running := map[string]bool{}
	for at, step := range s.Steps {
		if err := step.validate(s.guests(), running); err != nil {
			return s, fmt.Errorf("step %d: %w", at+1, err)
		}
	}
	for name := range running {
		return s, fmt.Errorf("no step awaits %s, so its failure would go unseen: add one", name)
	}
	return s, nil
}

// guests returns the names of the scenario's guests.
func (s scenario) guests() []string {
	if s.Rig == "cluster" {
		return guestNames[:1+s.Workers]
	}
	return guestNames[1 : 1+s.Workers]
}

// validate also keeps track of the scripts that run in the background.
func (s step) validate(guests []string, running map[string]bool) error {
	actions := []bool{s.Run != "", s.Await != "", s.Power != "", s.Registry != "", s.Check != nil}
	given := slices.DeleteFunc(actions, func(b bool) bool { return !b })
	expects := s.Exits != 0 || len(s.Prints)+len(s.Lacks) > 0 || s.Until
	switch {
	case len(given) != 1:
		return errors.New("give exactly one of run, await, power, registry and check")
	case (s.On != "" || s.Power != "") && !slices.Contains(guests, s.On):
		return fmt.Errorf("on is %q: name one of %s", s.On, strings.Join(guests, ", "))
	case !slices.Contains([]string{"", "cut", "restore"}, s.Power) || !slices.Contains([]string{"", "down", "up"}, s.Registry):
		return errors.New("power is cut or restore, and registry is down or up")
	case expects && (s.As != "" || s.Run+s.Await == ""):
		return errors.New("exits, prints, lacks and until would be ignored here: put them on a run, or on its await")
	case s.Await != "" && !running[s.Await]:
		return fmt.Errorf("nothing runs as %s", s.Await)
	case s.As != "":
		running[s.As] = true
	}
	delete(running, s.Await)
	return nil
}
