package cli

import (
	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/buildinfo"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version of this program", Args: cobra.NoArgs, Annotations: map[string]string{offline: ""},
		RunE: func(*cobra.Command, []string) error {
			result := struct {
				Version string `json:"version"`
			}{buildinfo.Version()}
			return a.print(result, line("refit version %s", result.Version))
		},
	}
}
