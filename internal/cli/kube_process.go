//go:build linux

package cli

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/child"
	"drover/internal/kube/agent"
)

func newKubeProcessCommand() *cobra.Command {
	return childCommand(agent.Command, "kube", func(ctx context.Context, log *slog.Logger) error {
		if _, err := child.Auxiliary(); err != nil {
			return err
		}
		agent.Serve(ctx, log, os.Stdin, os.Stdout)
		return nil
	})
}
