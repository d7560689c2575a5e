//go:build unix

package driver

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// The subcommands of `kubeadm upgrade`, and their phases that rewrite files.
const (
	upgradeApply = "apply"
	upgradeNode  = "node"

	phaseControlPlane  = "control-plane"
	phaseKubeletConfig = "kubelet-config"
)

// kubeletTarget is the name by which a patch addresses the kubelet's configuration.
const kubeletTarget = "kubeletconfiguration"

type patchesOption struct {
	Directory string `json:"directory"`
}

// upgradeOptions are the options that decide which files kubeadm rewrites, from applyArgs or nodeArgs and their --config file.
type upgradeOptions struct {
	Patches     patchesOption `json:"patches"`
	EtcdUpgrade bool          `json:"etcdUpgrade"`
	SkipPhases  []string      `json:"skipPhases"`
}

func (o upgradeOptions) runs(phase string) bool { return !slices.Contains(o.SkipPhases, phase) }

func (o upgradeOptions) upgradesEtcd() bool { return o.EtcdUpgrade && o.runs(phaseControlPlane) }

// optionsOf reads the options of `upgrade apply` or `upgrade node`. As in kubeadm, a flag overrides the file.
func (k *kubeadm) optionsOf(subcommand string) (upgradeOptions, error) {
	args, options := k.NodeArgs, upgradeOptions{EtcdUpgrade: true}
	if subcommand == upgradeApply {
		args = k.ApplyArgs
	}
	parse := func() (config string, err error) {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		flags.StringVar(&config, "config", "", "")
		flags.StringVar(&options.Patches.Directory, "patches", options.Patches.Directory, "")
		flags.BoolVar(&options.EtcdUpgrade, "etcd-upgrade", options.EtcdUpgrade, "")
		flags.StringSliceVar(&options.SkipPhases, "skip-phases", options.SkipPhases, "")
		err = flags.Parse(args)
		return config, err
	}
	config, err := parse()
	if err == nil && config != "" {
		if err = readUpgradeConfiguration(k.host.Path(config), subcommand, &options); err == nil {
			_, err = parse()
		}
	}
	if err != nil {
		return options, fmt.Errorf("reading %sArgs: %w: correct them, or the file that --config names on this host", subcommand, err)
	}
	return options, nil
}

func readUpgradeConfiguration(path, subcommand string, into *upgradeOptions) error {
	documents, err := readDocuments(path)
	for _, document := range documents {
		var file struct {
			Apply *upgradeOptions `json:"apply"`
			Node  *upgradeOptions `json:"node"`
		}
		if subcommand == upgradeApply {
			file.Apply = into
		} else {
			file.Node = into
		}
		err = errors.Join(err, yaml.Unmarshal(document, &file))
	}
	return err
}

// readDocuments returns each document of a YAML or JSON file as JSON.
func readDocuments(path string) (documents [][]byte, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSON(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
}

// patched applies kubeadm's patches for one target to a JSON document. A patch's file is named target[suffix][+type].extension.
func (k *kubeadm) patched(options upgradeOptions, target string, document []byte) ([]byte, error) {
	if options.Patches.Directory == "" {
		return document, nil
	}
	name := regexp.MustCompile(`^` + target + `[^.+]*(?:\+(json|merge|strategic))?.*\.(?:json|yaml)$`)
	root := k.host.Path(options.Patches.Directory)
	err := filepath.WalkDir(root, func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() || !name.MatchString(file.Name()) {
			return err
		}
		patches, err := readDocuments(k.host.Path(options.Patches.Directory + strings.TrimPrefix(path, root)))
		for at := 0; err == nil && at < len(patches); at++ {
			document, err = applyPatch(name.FindStringSubmatch(file.Name())[1], target, document, patches[at])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file.Name(), err)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("applying the patches in %s: %w", options.Patches.Directory, err)
	}
	return document, nil
}

func applyPatch(kind, target string, document, patch []byte) ([]byte, error) {
	switch {
	case kind == "json":
		operations, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		}
		return operations.Apply(document)
	case kind == "merge" || target == kubeletTarget: // the kubelet's configuration has no list that merges by a key
		return jsonpatch.MergePatch(document, patch)
	}
	return strategicpatch.StrategicMergePatch(document, patch, corev1.Pod{})
}
