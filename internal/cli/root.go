// Package cli holds the commands and their output. It talks to a node only
// through the API client.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// errSilent ends a command with exit status 1 after it has printed the reason.
var errSilent = errors.New("failed")

// usageError ends a command with exit status 2.
type usageError struct{ error }

// Main runs one command line and returns its exit status.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	groupCommands(root)
	addCompletion(root)
	showProgress(root)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Cobra has checked the command, flags and arguments by the time it calls
	// this, so any error before it is one of usage.
	understood := false
	root.PersistentPreRun = func(*cobra.Command, []string) { understood = true }
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errSilent):
		return 1
	case !understood || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "drover: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return 2
	default:
		fmt.Fprintf(stderr, "drover: %v\n", err)
		return 1
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "drover",
		Short:         "Keep a cluster answering when any of its machines fails",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newDemoCommand(), newInitCommand(), newCheckCommand(), newRunCommand(),
		newWorkerCommand(), newPrivilegedProcessCommand(), newUpgradeCommand(), newVersionCommand(),
		newStatusCommand(), newEventsCommand(), newMoveCommand(), newDrainCommand(), newResumeCommand(),
		newBackendCommand(), newStatsCommand(),
	)
	root.AddCommand(
		newPlanCommand(), newApplyCommand(), newConfigCommand(), newRollbackCommand(),
		newForgetCommand(), newStoreCommand(), newStoreProcessCommand(), newKubeProcessCommand(),
	)
	root.AddCommand(newScaleCommand(), newAbandonCommand(), newWhatIfCommand(), newLogsCommand(), newGuardCommand())
	root.AddCommand(newImportCommand())
	root.AddCommand(newDoctorCommand(), newSchemaCommand(), newManCommand())
	root.AddCommand(newDashboardCommand(), newLoginCommand(), newLogoutCommand(), newWebProcessCommand())
	root.AddCommand(newKubeCommand())
	return root
}

func writeJSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
