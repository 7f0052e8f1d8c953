package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/enrol"
)

func newKubeTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Print the command by which a machine joins as a Kubernetes worker",
		Long: `Print the command by which a machine joins as a Kubernetes worker. Its token
is good for any number of machines until it expires. A worker runs pods, and
gets neither the config nor the cluster's secret.`,
		Args: cobra.NoArgs,
	}
	kubeconfig := cmd.Flags().String("kubeconfig", filepath.Join(filepath.Dir(defaultConfig), config.KubePKI, "admin.conf"), "the administrator's kubeconfig `file`")
	valid := cmd.Flags().Duration("valid", time.Hour, "how long the token is good")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *valid < time.Second {
			return usageError{fmt.Errorf("--valid is at least 1s, not %v", *valid)}
		}
		credentials, err := kube.LoadFile(*kubeconfig, "")
		if err != nil {
			return fmt.Errorf("%w; run this on a member as root, or name its pki/admin.conf with --kubeconfig", err)
		}
		client, err := kube.New(credentials)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 30*time.Second)
		defer cancel()
		invitation, err := enrol.Invite(ctx, client, *valid)
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), invitation)
		}
		say(cmd.OutOrStdout(), "drover kube join %s --token %s --pin %s", invitation.API, invitation.Token, invitation.Pin)
		say(cmd.ErrOrStderr(), "Run that as root on each new worker within %v. To end the token sooner: kubectl -n kube-system delete secret %s", *valid, invitation.Secret)
		return nil
	}
	return cmd
}
