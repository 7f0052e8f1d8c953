//go:build linux

package cli

import (
	"os"

	"github.com/spf13/cobra"

	"drover/internal/kube/agent"
	"drover/internal/node/journal"
)

func newKubeProcessCommand() *cobra.Command {
	cmd := &cobra.Command{Use: agent.Command, Hidden: true, Args: cobra.NoArgs}
	logging := logFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := logging()
		if err != nil {
			return err
		}
		_ = os.WriteFile("/proc/self/comm", []byte("drover-kube"), 0)  // else ps calls it "exe"
		_ = os.WriteFile("/proc/self/oom_score_adj", []byte("500"), 0) // traffic goes on without it
		log := journal.NewLog(cmd.ErrOrStderr(), settings)
		defer log.Flush()
		return agent.Serve(cmd.Context(), log.With("process", "kube"), os.Stdin, os.Stdout)
	}
	return cmd
}
