//go:build linux

package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/keeper/journal"
	"drover/internal/kube/node"
)

// newKubeNodeCommand is the program of the services kubelet and kube-proxy.
func newKubeNodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: config.KubeNodeCommand + " PROGRAM NODE ADDRESS", Hidden: true, Args: cobra.ExactArgs(3)}
	worker := cmd.Flags().Bool("worker", false, "this machine is no member")
	logging := logFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_ = os.WriteFile("/proc/self/comm", []byte("drover-node"), 0) // else ps calls it "exe"
		address, err := netip.ParseAddr(args[2])
		if err != nil {
			return usageError{err}
		}
		settings, err := node.LoadSettings(args[1], address, !*worker)
		if err != nil {
			return err
		}
		logSettings, err := logging()
		if err != nil {
			return err
		}
		log := journal.NewLog(cmd.ErrOrStderr(), logSettings)
		defer log.Flush()
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer stop()
		switch {
		case args[0] == config.ServiceKubeProxy:
			err = node.RunProxy(ctx, settings)
		case args[0] == config.ServicePodRoutes:
			err = node.RunRoutes(ctx, log.Logger, settings)
		case args[0] != config.ServiceKubelet:
			err = usageError{fmt.Errorf("there is no program %q", args[0])}
		case node.NeedsOwnUnit():
			err = node.RunInOwnUnit(ctx)
		default:
			err = node.RunKubelet(node.Tied(ctx), log.Logger, settings)
		}
		if errors.Is(err, node.ErrExited) {
			return errSilent
		}
		return err
	}
	return cmd
}
