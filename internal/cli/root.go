// Package cli holds the commands and their output. It talks to a node only
// through the API client.
package cli

import (
	"context"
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
	// The help sorts the commands by what one comes to do, and lists the others after those.
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Start", newDemoCommand(), newInitCommand(), newImportCommand(), newCheckCommand(), newRunCommand(), newUpgradeCommand(), newDoctorCommand())
	group("Look", newStatusCommand(), newEventsCommand(), newLogsCommand(), newStatsCommand(), newWhatIfCommand(), newConfigCommand(), newDashboardCommand())
	group("Change", newPlanCommand(), newApplyCommand(), newRollbackCommand(), newScaleCommand(),
		newRestartCommand(), newPromoteCommand(), newJobCommand(), newMoveCommand(),
		newDrainCommand(), newResumeCommand(), newStopReplicasCommand(), newForgetCommand(), newAbandonCommand(), newDataCommand(), newBackendCommand())
	group("Store and Kubernetes", newStoreCommand(), newKubeCommand())
	root.AddCommand(newLoginCommand(), newLogoutCommand(), newVersionCommand(), newSchemaCommand(), newManCommand())
	root.AddCommand(newWorkerCommand(), newPrivilegedProcessCommand(), newStoreProcessCommand(), newWebProcessCommand(), newKubeProcessCommand(), newKubeNodeCommand(), newGuardCommand())
	return root
}
