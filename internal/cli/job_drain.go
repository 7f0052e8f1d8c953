package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
)

// runsOn names the runs that are under way on a node.
func runsOn(status api.Status, node string) string {
	var runs []string
	for _, job := range status.Jobs {
		if run := job.Current; run != nil && run.Node == node && run.State != api.RunWaiting {
			runs = append(runs, fmt.Sprintf("run %d of %s", run.Number, job.Name))
		}
	}
	return escape.Printable(strings.Join(runs, ", "))
}

// awaitRuns waits until the runs on a drained node have ended, as a reboot often follows.
// A forced drain only tells of them.
func awaitRuns(cmd *cobra.Command, node string, forced bool, timeout time.Duration) error {
	for deadline, told := time.Now().Add(timeout), false; ; told = true {
		status, err := clientOf(cmd).Status(cmd.Context())
		runs := runsOn(status, node)
		if err != nil || runs == "" {
			return err
		}
		if !told {
			say(cmd.ErrOrStderr(), "%s still has %s, which a reboot would cut short", node, runs)
		}
		switch {
		case forced:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%s is drained, but still has %s; drain it again with a longer --timeout, or end that with `drover job cancel JOB`", escape.Printable(node), runs)
		}
		reportProgress(cmd.Context(), "waiting for %s to end", runs)
		time.Sleep(drainPoll)
	}
}
