package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/phrase"
)

// checkResult is the output of `drover check --json`.
type checkResult struct {
	File     string        `json:"file"`
	OK       bool          `json:"ok"`
	Errors   config.Errors `json:"errors"`
	Warnings config.Errors `json:"warnings"`
	Summary  *checkSummary `json:"summary,omitempty"` // only if OK
}

type checkSummary struct {
	Cluster   string `json:"cluster"`
	Nodes     int    `json:"nodes"`
	Addresses int    `json:"addresses"`
	Balancers int    `json:"balancers"`
}

func newCheckCommand() *cobra.Command {
	var base string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a config, the files it names and the secret",
		Long: `Check a config, the files it names and the secret, and list every mistake.
It changes nothing and uses no network. The exit status is 0 if the config
is fine, even with warnings, and 1 if not.`,
		Example: `  drover check /etc/drover/drover.yaml
  drover check --base /etc/drover /tmp/new.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result := checkConfig(args[0], base)
			if !asJSON {
				printCheckResult(cmd, result)
			} else if err := writeJSON(cmd.OutOrStdout(), result); err != nil {
				return err
			}
			if !result.OK {
				return errSilent
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&base, "base", "", "start relative paths at `DIR` instead of the file's folder")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func checkConfig(path, base string) checkResult {
	cfg, errs, warnings := config.Verify(path, base)
	result := checkResult{
		File: path,
		OK:   cfg != nil,
		// JSON has [] for none, never null.
		Errors:   append(config.Errors{}, errs...),
		Warnings: append(config.Errors{}, warnings...),
	}
	if result.OK {
		result.Summary = &checkSummary{cfg.Cluster, cfg.Nodes.Count, len(cfg.Addresses), len(cfg.Balancers)}
	}
	return result
}

func printCheckResult(cmd *cobra.Command, result checkResult) {
	for _, e := range result.Errors {
		fmt.Fprintln(cmd.ErrOrStderr(), e)
	}
	writeConfigWarnings(cmd.ErrOrStderr(), result.Warnings)
	s := result.Summary
	if s == nil {
		return
	}
	line := fmt.Sprintf("%s: ok: cluster %s, %s, %s, %s", result.File, s.Cluster,
		phrase.Count(s.Nodes, "node"), phrase.Count(s.Addresses, "address"), phrase.Count(s.Balancers, "balancer"))
	if n := len(result.Warnings); n > 0 {
		line += ", " + phrase.Count(n, "warning")
	}
	fmt.Fprintln(cmd.OutOrStdout(), line)
}

func writeConfigWarnings(w io.Writer, warnings config.Errors) {
	for _, warning := range warnings {
		warning.Message = "warning: " + warning.Message
		fmt.Fprintln(w, warning)
	}
}
