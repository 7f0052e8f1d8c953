//go:build linux

package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/demo"
)

func newDemoCommand() *cobra.Command {
	var (
		options demo.Options
		replica uint16
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch three nodes survive a power cut, on this machine",
		Long: `Runs three real nodes, their backends and a client in a sealed network, cuts the
power of the node that holds the address, and shows the outage that the client measured.

It needs no config and changes nothing on this machine. It needs no root where
user namespaces are allowed.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			if replica != 0 {
				return demo.Replica(ctx, cmd.OutOrStdout(), replica)
			}
			options.Stay = options.Stay || options.Port != 0
			out, isFile := cmd.OutOrStdout().(*os.File)
			options.Colour = isFile && term.IsTerminal(int(out.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			err := demo.Run(ctx, cmd.OutOrStdout(), cmd.ErrOrStderr(), options)
			switch {
			case errors.Is(err, demo.ErrReported):
				return errSilent
			case err != nil && ctx.Err() != nil:
				return errors.New("the demo was interrupted")
			case err != nil:
				return fmt.Errorf("demo: %w", err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&options.Stay, "stay", false, "keep the cluster running afterwards, with its dashboard on 127.0.0.1, until Ctrl-C")
	cmd.Flags().Uint16Var(&options.Port, "port", 0, "stay, with the dashboard on this `port`; default: any free one")
	cmd.Flags().Uint16Var(&replica, "replica", 0, "be the demo's service, on this port")
	_ = cmd.Flags().MarkHidden("replica") // fails only for an unknown flag
	return cmd
}
