package cli

import (
	"context"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"drover/internal/escape"
	"drover/internal/kube/audit"
)

func newKubeAuditCommand() *cobra.Command {
	var (
		options audit.Options
		failOn  string
		timeout time.Duration
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List the workloads that would lose most of their pods with one node or zone",
		Long: `List the Deployments and StatefulSets that would lose all, or more than half,
of their ready pods with one node or zone. It only reads, and needs no drover
cluster. The exit status is 0 if there is none, and 1 if there is one or the
audit fails.`,
		Example: `  drover kube audit --kubeconfig ~/.kube/config
  drover kube audit --namespace shop --min-replicas 2 --json`,
		Args: cobra.NoArgs,
	}
	connect, flags := kubeFlags(cmd), cmd.Flags()
	flags.StringVarP(&options.Namespace, "namespace", "n", "", "audit only the namespace with this `name` (default: all)")
	flags.StringVarP(&options.Selector, "selector", "l", "", "audit only the workloads with these `labels`")
	flags.StringSliceVar(&options.ZoneLabels, "zone-label", nil, "the node label `keys` whose values fail together (default: topology.kubernetes.io/zone and zone)")
	flags.IntVar(&options.MinReplicas, "min-replicas", 1, "leave out the workloads that want fewer than `n` pods")
	flags.StringVar(&failOn, "fail-on", string(audit.Majority), "the `loss` that makes the exit status 1: majority or all")
	flags.DurationVar(&timeout, "timeout", time.Minute, "give up after this long")
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		loss := audit.Loss(failOn)
		if loss != audit.Majority && loss != audit.All {
			return usageError{fmt.Errorf("--fail-on is majority or all, not %q", failOn)}
		}
		if _, err := labels.Parse(options.Selector); err != nil {
			return usageError{fmt.Errorf("--selector: %w", err)}
		}
		client, err := connect()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		inventory, err := audit.Take(ctx, client, options)
		if err != nil {
			return err
		}
		report, err := audit.Assess(inventory, options)
		if err != nil {
			return err
		}
		if !asJSON {
			printAudit(cmd.OutOrStdout(), cmd.ErrOrStderr(), report)
		} else if err := writeJSON(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		if report.Fails(loss) {
			return errSilent
		}
		return nil
	}
	return cmd
}

func printAudit(stdout, stderr io.Writer, report audit.Report) {
	rows := [][]string{{"NAMESPACE", "KIND", "NAME", "WITH", "LOSES"}}
	for _, w := range report.Workloads {
		for _, risk := range w.Risks {
			with := risk.Domain + " " + risk.Name
			if risk.Label != "" && (len(report.ZoneLabels) > 1 || path.Base(risk.Label) != "zone") {
				with = risk.Label + "=" + risk.Name
			}
			rows = append(rows, []string{w.Namespace, w.Kind, w.Name, with, fmt.Sprintf("%s: %d of %d", risk.Loses, risk.Pods, w.Pods)})
		}
	}
	if len(rows) > 1 {
		writeTable(stdout, rows)
		fmt.Fprintln(stdout)
	}
	fmt.Fprintf(stdout, "workloads at risk: %d of %d\n", report.AtRisk, len(report.Workloads))
	for _, note := range report.Notes {
		fmt.Fprintln(stderr, "note:", escape.Printable(note))
	}
}
