//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/keeper"
	"drover/internal/keeper/journal"
	"drover/internal/keeper/privileged"
	"drover/internal/runner"
	"drover/internal/runner/guard"
	"drover/internal/store"
	"drover/internal/web"
	"drover/internal/worker"
)

func newRunCommand() *cobra.Command {
	var (
		opts   keeper.Options
		labels []string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run this machine's node",
		Long: `Run this machine's node until SIGTERM or SIGINT, which hand its addresses to
other nodes and wait for its connections. A second signal stops it at once.
SIGHUP reloads the config. After "drover kube join", it runs a Kubernetes worker.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&opts.ConfigPath, "config", defaultConfig, "the config `file`")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "give this node a label, as `name=value` (repeatable)")
	cmd.Flags().BoolVar(&opts.NoExec, "no-exec", false, "run no command that the config names")
	data, logging := dataFlag(cmd), logFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		opts.DataDir, opts.Labels = *data, config.Labels{}
		for _, label := range labels {
			name, value, ok := strings.Cut(label, "=")
			if !ok || name == "" {
				return usageError{fmt.Errorf("--label takes name=value, not %q", label)}
			}
			opts.Labels[name] = value
		}
		if opts.Logging, err = logging(); err != nil {
			return err
		}
		if isKubeWorker(opts.ConfigPath) {
			return runKubeWorker(cmd, opts)
		}
		err = keeper.Run(cmd.Context(), opts)
		if mistakes := config.Errors(nil); errors.As(err, &mistakes) {
			fmt.Fprintln(cmd.ErrOrStderr(), mistakes)
			return errSilent
		}
		return err
	}
	return cmd
}

func newWorkerCommand() *cobra.Command {
	cmd := childCommand("worker", "worker", worker.Serve)
	cmd.SetErr(os.Stdout) // its access log must not pass through the keeper; see workers.Exec
	return cmd
}

func newPrivilegedProcessCommand() *cobra.Command {
	return childCommand(privileged.ChildCommand, "priv", privileged.Serve)
}

func newWebProcessCommand() *cobra.Command { return childCommand(web.ChildCommand, "web", web.Child) }

// childCommand runs a child of the keeper, which logs as the keeper does.
func childCommand(use, name string, serve func(context.Context, *slog.Logger) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Hidden: true, Args: cobra.NoArgs}
	cmd.FParseErrWhitelist.UnknownFlags = true // its keeper may be of another version
	logging := logFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := logging()
		if err != nil {
			return err
		}
		_ = os.WriteFile("/proc/self/comm", []byte("drover-"+name), 0) // else ps calls it "exe"
		log := journal.NewLog(cmd.ErrOrStderr(), settings)
		defer log.Flush()
		return serve(cmd.Context(), log.With("process", name))
	}
	return cmd
}

func newStoreProcessCommand() *cobra.Command {
	return &cobra.Command{Use: store.ChildCommand, Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		_ = os.WriteFile("/proc/self/comm", []byte("drover-store"), 0) // else ps calls it "exe"
		return store.Child(cmd.Context())
	}}
}

// newGuardCommand takes the replica's name, for ps to show.
func newGuardCommand() *cobra.Command {
	return &cobra.Command{
		Use: runner.GuardCommand, Hidden: true, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error { return guard.Main() },
	}
}
