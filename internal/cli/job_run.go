package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

// runPatience is how long a command that follows a run bears a keeper that does not answer.
const runPatience = time.Minute

func newJobRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run JOB",
		Short: "Run a job now, and show its output",
		Long: `Run a job now, or once its current run is over. Show its output, and exit with 0
if it succeeds and with 1 if not. The run goes on if this command is interrupted;
"drover job cancel" ends it. With --json, the output goes to standard error.`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	detach := cmd.Flags().Bool("no-wait", false, "do not wait for the run")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := ask(cmd, api.PostJobRun, api.JobRequest{Job: args[0]})
		if err == nil && !*detach {
			output := runOutput{cmd: cmd, stdout: cmd.OutOrStdout(), request: api.LogRequest{Service: args[0], Index: new(run.Number), Cursors: map[string]int64{}}}
			if *asJSON {
				output.stdout = cmd.ErrOrStderr()
			}
			run, err = awaitRun(cmd, args[0], run.Number, output.show)
		}
		if err == nil && *asJSON {
			err = writeJSON(cmd.OutOrStdout(), run)
		}
		switch {
		case err != nil:
			return err
		case *detach && !*asJSON:
			say(cmd.OutOrStdout(), "asked for run %d of %s", run.Number, args[0])
		case !*detach && run.State != api.RunSucceeded:
			return errors.New(escape.Printable(tellRun(args[0], run)))
		case !*detach:
			say(cmd.ErrOrStderr(), "%s", tellRun(args[0], run))
		}
		return nil
	}
	return onNode(cmd)
}

func newJobCancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel JOB", Short: "End a job's current run, with no retry", Args: cobra.ExactArgs(1)}
	return action(cmd, func(args []string) (string, error) {
		run, err := ask(cmd, api.PostJobCancel, api.JobRequest{Job: args[0]})
		if err == nil {
			run, err = awaitRun(cmd, args[0], run.Number, func(api.JobRun) {})
		}
		return tellRun(args[0], run), err
	})
}

func tellRun(job string, run api.JobRun) string {
	text := fmt.Sprintf("run %d of %s", run.Number, job)
	if run.Node != "" {
		text += " on " + run.Node
	}
	text += ": " + string(run.State)
	if run.Attempt > 1 {
		text += " after " + phrase.Count(run.Attempt, "attempt")
	}
	return strings.TrimSuffix(text+": "+run.Reason, ": ")
}

func isOver(run api.JobRun) bool { return slices.Contains(api.RunEnds(), run.State) }

// awaitRun returns a run once it is over. seen is called each time that it has been read.
func awaitRun(cmd *cobra.Command, job string, number int, seen func(api.JobRun)) (api.JobRun, error) {
	for heard := time.Now(); ; {
		runs, err := ask(cmd, api.PostJobHistory, api.JobRequest{Job: job})
		i := slices.IndexFunc(runs, func(run api.JobRun) bool { return run.Number == number })
		switch {
		case i >= 0:
			seen(runs[i])
			if isOver(runs[i]) {
				return runs[i], nil
			}
			heard = time.Now()
			reportProgress(cmd.Context(), "%s", tellRun(job, runs[i]))
		case errors.As(err, new(*api.Refusal)):
			return api.JobRun{}, err
		case time.Since(heard) > runPatience:
			return api.JobRun{}, errors.Join(fmt.Errorf("lost sight of run %d of %s", number, job), err)
		}
		if !wakeup.Sleep(cmd.Context(), followPause) {
			return api.JobRun{}, fmt.Errorf("run %d goes on; `drover job cancel %s` ends it", number, job)
		}
	}
}

// runOutput shows what a run writes, each stream on its own.
type runOutput struct {
	cmd     *cobra.Command
	stdout  io.Writer
	request api.LogRequest
}

func (o runOutput) show(run api.JobRun) {
	for more := run.Node != ""; more; {
		logs, err := ask(o.cmd, api.PostLogs, o.request)
		for _, line := range logs.Lines {
			text := strings.Join(phrase.Each(strings.Split(line.Text, "\t"), escape.Printable), "\t")
			switch line.Stream {
			case "out":
				fmt.Fprintln(o.stdout, text)
			case "err":
				fmt.Fprintln(o.cmd.ErrOrStderr(), text)
			}
		}
		if isOver(run) && (err != nil || logs.Missing[run.Node] != "") {
			say(o.cmd.ErrOrStderr(), "drover: lines may be missing, as %s does not answer", run.Node)
		}
		maps.Copy(o.request.Cursors, logs.Cursors)
		more = logs.More
	}
}
