package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/test/lab/binaries"
)

func fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch [VERSION...]",
		Short: "Fetch etcd and Kubernetes binaries (by default, the demo's versions)",
		RunE:  fetch,
	}
}

func fetch(cmd *cobra.Command, versions []string) error {
	if len(versions) == 0 {
		demo, err := loadScenario(nil)
		if err != nil {
			return err
		}
		versions = demo.Versions()
	}
	source, err := binaries.DefaultSource(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	for _, version := range versions {
		release, err := source.Kubernetes(cmd.Context(), version)
		if err != nil {
			return err
		}
		fmt.Printf("%-7s %s\n", version, release.Dir)
	}
	etcd, err := source.Etcd(cmd.Context())
	if err != nil {
		return err
	}
	fmt.Printf("%-7s %s\n", "etcd", etcd)
	return nil
}
