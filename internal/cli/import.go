package cli

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/importer"
	"drover/internal/importer/report"
)

func newImportCommand() *cobra.Command {
	opts := importer.Options{Env: os.LookupEnv}
	var verbose bool
	var floating []string
	cmd := &cobra.Command{
		Use:   "import FILE...",
		Short: "Turn HAProxy, keepalived, BIND and fleet files into one config",
		Long: `Turn any mix of haproxy.cfg, keepalived.conf, named.conf and fleet units into
one drover.yaml, which goes to standard output. Formats are told apart by content.
Give the keepalived.conf of every node.

Standard error lists each line that is unsupported or behaves differently. The exit
status is 1 if anything is unsupported, and the rest is printed all the same.
It changes nothing, runs nothing and uses no network.`,
		Example: `  drover import /etc/haproxy/haproxy.cfg /etc/keepalived/keepalived.conf > drover.yaml
  drover import --nodes 192.0.2.11,192.0.2.12 lb1/keepalived.conf lb2/keepalived.conf haproxy.cfg`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, text := range floating {
				ip, err := netip.ParseAddr(text)
				if err != nil {
					return usageError{fmt.Errorf("--address: %q is not an IP", text)}
				}
				opts.Floating = append(opts.Floating, ip)
			}
			result, err := importer.Import(args, opts)
			if err != nil {
				return err
			}
			if _, err := cmd.OutOrStdout().Write(result.YAML); err != nil {
				return err
			}
			printImportReport(cmd.ErrOrStderr(), result.Report, verbose)
			if !result.Complete() {
				return errSilent
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&opts.Cluster, "cluster", "drover", "the cluster's `NAME`")
	cmd.Flags().StringSliceVar(&opts.Nodes, "nodes", nil, "a `LIST` of hosts with commas between them, or a count")
	cmd.Flags().StringSliceVar(&floating, "address", nil, "make this `IP` a floating address, as no keepalived.conf does; may be repeated")
	cmd.Flags().StringSliceVar(&opts.Forward, "forward", nil, "a `LIST` of name servers for the names that BIND resolved by itself")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also list the lines that are converted or not needed")
	return cmd
}

func printImportReport(w io.Writer, entries []report.Entry, verbose bool) {
	counts := map[report.Kind]int{}
	for _, e := range entries {
		counts[e.Kind]++
		if verbose || !e.Kind.Quiet() {
			fmt.Fprintln(w, e)
		}
	}
	counts[report.Unsupported] += counts[report.Error]
	var parts []string
	for _, kind := range []report.Kind{report.Converted, report.NotNeeded, report.Changed, report.ToDo, report.Unsupported} {
		if counts[kind] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[kind], kind))
		}
	}
	summary := strings.Join(parts, ", ")
	if counts[report.NotNeeded] > 0 && !verbose {
		summary += " (--verbose says why lines are not needed)"
	}
	fmt.Fprintln(w, summary)
}
