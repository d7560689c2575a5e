package main

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryScenarioLoadsAndChecksSomething(t *testing.T) {
	scenarios, err := loadScenarios("scenarios", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range slices.Concat(scenarios...) {
		checks := 0
		for _, step := range s.Steps {
			if step.Check != nil || len(step.Prints) > 0 {
				checks++
			}
		}
		if s.About == "" || checks == 0 {
			t.Errorf("scenario %s has %d checks and is about %q", s.name, checks, s.About)
		}
	}
}

func TestOnlyScenariosForTheSameHostsShareARig(t *testing.T) {
	loaded, err := loadScenarios("scenarios", []string{"two-minors+network-down", "dnf"})
	if err != nil || len(loaded) != 2 || len(loaded[0]) != 2 || loaded[0][1].name != "network-down" {
		t.Errorf("got %v and error %v, want a series of two and a series of one", loaded, err)
	}
	if _, err := loadScenarios("scenarios", []string{"faults+dnf"}); err == nil || !strings.Contains(err.Error(), "needs other hosts") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestAScenarioThatCouldPassByMistakeIsRefused(t *testing.T) {
	for steps, want := range map[string]string{
		`[{run: "true", print: [x]}]`:              "field print not found",
		`[{run: "true", check: {log: true}}]`:      "exactly one of",
		`[{run: "false", as: job}]`:                "no step awaits job",
		`[{run: "false", as: job, exits: 1}]`:      "would be ignored",
		`[{check: {log: true}, prints: [passed]}]`: "would be ignored",
		`[{await: job}]`:                           "nothing runs as job",
		`[{run: "true", on: w-2}]`:                 "name one of w-1",
		`[{power: off, on: w-1}]`:                  "cut or restore",
	} {
		if _, err := parseScenario([]byte("rig: workers\nsteps: " + steps)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("steps %s: got %v, want an error with %q", steps, err, want)
		}
	}
}
