package dump

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/refit-k8s/refit/internal/input"
)

var errAliases = fmt.Errorf("its YAML aliases expand to far more than it holds: %s", takeAgain)

func checkAliases(text []byte) error {
	if bytes.IndexByte(text, '&') < 0 || bytes.IndexByte(text, '*') < 0 {
		return nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(text, &root); err != nil {
		return err
	}
	if input.AliasesTooLarge(&root, len(text)) {
		return errAliases
	}
	return nil
}
