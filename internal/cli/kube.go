package cli

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/keeper/journal"
	"drover/internal/kube"
	"drover/internal/kube/spread"
)

func newKubeCommand() *cobra.Command {
	return parent("kube", "Audit a Kubernetes cluster, keep its workloads spread, or add workers", "kube needs one of audit, run, certs, token, join and leave",
		newKubeAuditCommand(), newKubeRunCommand(), newKubeCertsCommand(), newKubeTokenCommand(), newKubeJoinCommand(), newKubeLeaveCommand())
}

// kubeFlags adds --kubeconfig and --context, and returns what makes their client.
func kubeFlags(cmd *cobra.Command) func() (*kube.Client, error) {
	path := cmd.Flags().String("kubeconfig", "", "the kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	context := cmd.Flags().String("context", "", "the kubeconfig's context, by `name` (default: its current one)")
	return func() (*kube.Client, error) {
		credentials, err := kube.Find(*path, *context)
		if err != nil {
			return nil, err
		}
		return kube.New(credentials)
	}
}

func newKubeRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Keep Kubernetes workloads evenly spread, also when they scale down",
		Long: `Keep the workloads with the annotation drover/spread evenly spread, until
SIGTERM or SIGINT. It writes pod deletion costs ahead, so that any scale-down
stays even, and evicts a pod where a better node fits. Of several copies, one
is active. It needs no drover cluster.`,
		Example: `  drover kube run --kubeconfig ~/.kube/config
  kubectl annotate deployment web drover/spread=zone,kubernetes.io/hostname`,
		Args: cobra.NoArgs,
	}
	connect, logging := kubeFlags(cmd), logFlags(cmd)
	settle := cmd.Flags().Duration("settle", spread.DefaultSettle, "how long a workload and a better node must have been ready before a pod is evicted")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *settle < 100*time.Millisecond {
			return usageError{fmt.Errorf("--settle is at least 100ms, not %v", *settle)}
		}
		settings, err := logging()
		if err != nil {
			return err
		}
		client, err := connect()
		if err != nil {
			return err
		}
		name, err := os.Hostname()
		if err != nil {
			return err
		}
		log := journal.NewLog(cmd.ErrOrStderr(), settings)
		defer log.Flush()
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer stop()
		log.Info("waiting for the Lease " + spread.LeaseNamespace + "/" + spread.LeaseName)
		spread.New(client, spread.Options{Name: name, Settle: *settle, Log: log.Logger}).Run(ctx)
		return nil
	}
	return cmd
}
