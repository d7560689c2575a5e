// Package scenarios embeds the scenario files that the lab's commands use by default.
package scenarios

import _ "embed" // for go:embed

// Demo is the text of demo.yaml.
//
//go:embed demo.yaml
var Demo []byte
