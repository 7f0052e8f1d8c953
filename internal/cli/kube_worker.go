//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"drover/internal/keeper"
	"drover/internal/keeper/journal"
	"drover/internal/kube"
	"drover/internal/kube/enrol"
	"drover/internal/kube/node"
	"drover/internal/wakeup"
)

var (
	tokenForm = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	pinForm   = regexp.MustCompile(`^sha256:[0-9a-fA-F]{64}$`)
)

func workerFile(configPath string) string {
	return filepath.Join(filepath.Dir(configPath), node.WorkerFile)
}

func isThere(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func newKubeJoinCommand() *cobra.Command {
	var invitation enrol.Invitation
	var address netip.Addr
	cmd := &cobra.Command{
		Use:   "join IP:PORT",
		Short: "Make this machine a Kubernetes worker",
		Long: `Make this machine a Kubernetes worker, with the command that "drover kube token"
has printed on a member. Afterwards "drover run" runs its kubelet, kube-proxy
and pod network.`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&invitation.Token, "token", "", "the `token`")
	cmd.Flags().StringVar(&invitation.Pin, "pin", "", "the `hash` of the cluster's authority")
	cmd.Flags().TextVar(&address, "address", address, "the node's `ip` (default: the one from which it reaches the API)")
	name := cmd.Flags().String("name", "", "the node's `name` (default: the short host name)")
	configPath := cmd.Flags().String("config", defaultConfig, "the config `file` of a member; a worker has "+node.WorkerFile+" in its folder")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *name == "" {
			host, _ := os.Hostname() // an empty one is refused below
			short, _, _ := strings.Cut(host, ".")
			*name = kube.NodeName(short)
		}
		invitation.API, err = netip.ParseAddrPort(args[0])
		switch file := workerFile(*configPath); {
		case err != nil:
			return usageError{fmt.Errorf("expected the API as IP:PORT, not %q", args[0])}
		case !tokenForm.MatchString(invitation.Token):
			return usageError{errors.New("--token takes 6 and 16 letters or digits with a dot between them; copy the whole line from `drover kube token`")}
		case !pinForm.MatchString(invitation.Pin):
			return usageError{errors.New("--pin takes sha256: and 64 digits; copy the whole line from `drover kube token`")}
		case len(validation.IsDNS1123Subdomain(*name)) > 0 || len(*name) > validation.DNS1123LabelMaxLength:
			return usageError{fmt.Errorf("--name takes up to 63 lower-case letters, digits, dashes and dots, not %q", *name)}
		case address.IsValid() && !address.Is4():
			return usageError{fmt.Errorf("--address takes an IPv4 address, not %s", address)}
		case isThere(*configPath):
			return fmt.Errorf("this machine has %s, so it is a member, and runs pods if `kubelet.where` allows it; a worker has no config", *configPath)
		case isThere(file):
			return fmt.Errorf("this machine has joined already (%s); to join anew, run `drover kube leave` first", file)
		case os.Geteuid() != 0:
			return errors.New("only root can make this machine a worker")
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Minute)
		defer cancel()
		if err := node.Join(ctx, invitation, *name, address, workerFile(*configPath)); err != nil {
			return err
		}
		say(cmd.OutOrStdout(), "This machine has joined as %s. Start it with `systemctl enable --now drover`, or `drover run`.", *name)
		return nil
	}
	return cmd
}

func newKubeLeaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "End this machine's pods, and remove what made it a Kubernetes node",
		Long: `End the pods of a machine whose kubelet has stopped, and remove the pod network,
kube-proxy's rules and the node's identity. Volumes and images stay.`,
		Args: cobra.NoArgs,
	}
	configPath := cmd.Flags().String("config", defaultConfig, "the config `file` of a member; a worker has "+node.WorkerFile+" in its folder")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Minute)
		defer cancel()
		if err := node.Leave(ctx, workerFile(*configPath)); err != nil {
			return err
		}
		say(cmd.OutOrStdout(), "This machine runs no pods any more. Take it out of the cluster with `kubectl delete node`.")
		return nil
	}
	return cmd
}

// isKubeWorker reports whether the machine has joined with a token, and has no config.
func isKubeWorker(configPath string) bool {
	return !isThere(configPath) && isThere(workerFile(configPath))
}

// runKubeWorker is `drover run` there.
func runKubeWorker(cmd *cobra.Command, opts keeper.Options) error {
	if opts.NoExec || len(opts.Labels) > 0 {
		return usageError{errors.New("a Kubernetes worker takes neither --no-exec nor --label; label it with `kubectl label node`")}
	}
	log := journal.NewLog(cmd.ErrOrStderr(), opts.Logging)
	defer log.Flush()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // it has no config to reload
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	go func() {
		limit, _ := daemon.SdWatchdogEnabled(false) // then there is none to feed
		for limit > 0 && wakeup.Sleep(ctx, limit/6) {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}()
	return node.RunWorker(ctx, log.Logger, workerFile(opts.ConfigPath), func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) })
}
