package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/phrase"
)

func newJobCommand() *cobra.Command {
	return parent("job", "List, run and cancel jobs", "expected list, history, run or cancel",
		newJobListCommand(), newJobHistoryCommand(), newJobRunCommand(), newJobCancelCommand())
}

func newJobListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show each job with its last and its next run", Args: cobra.NoArgs}
	return query(cmd, func([]string) ([]api.Job, error) {
		status, err := clientOf(cmd).Status(cmd.Context())
		return append([]api.Job{}, status.Jobs...), err
	}, func(w io.Writer, jobs []api.Job) error {
		if len(jobs) == 0 {
			say(w, "the config has no jobs")
			return nil
		}
		writeTable(w, jobRows(jobs, time.Now()))
		for _, job := range jobs {
			for _, g := range phrase.Gather(job.Refusals, func(u api.Unfit) (string, string) { return u.Node, u.Reason }) {
				say(w, "  %s: not on %s: %s", job.Name, g.List(), g.Text)
			}
		}
		return nil
	})
}

func jobRows(jobs []api.Job, now time.Time) [][]string {
	rows := [][]string{{"JOB", "SCHEDULE", "NEXT", "LAST", "NOW"}}
	for _, job := range jobs {
		schedule, next, last, current := cmp.Or(job.Schedule, "none"), "", "none yet", ""
		if job.TimeZone != "UTC" {
			schedule += " " + job.TimeZone
		}
		if !job.Next.IsZero() {
			next = "in " + age(job.Next.Sub(now))
		}
		if run := job.Last; run != nil {
			last = fmt.Sprintf("%s %s ago", run.State, age(now.Sub(cmp.Or(run.Ended, run.Started, run.LastDue, run.Due))))
		}
		if run := job.Current; run != nil && run.State == api.RunWaiting {
			current = fmt.Sprintf("run %d waits for attempt %d", run.Number, run.Attempt+1)
		} else if run != nil {
			current = fmt.Sprintf("run %d %s on %s for %s", run.Number, run.State, run.Node, age(now.Sub(run.Started)))
		}
		rows = append(rows, []string{job.Name, schedule, next, last, current})
	}
	return rows
}

func newJobHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history JOB", Short: "Show a job's runs, and those that it has missed", Args: cobra.ExactArgs(1)}
	return query(cmd, func(args []string) ([]api.JobRun, error) {
		return ask(cmd, api.PostJobHistory, api.JobRequest{Job: args[0]})
	}, func(w io.Writer, runs []api.JobRun) error {
		if len(runs) == 0 {
			say(w, "it has not been due yet")
			return nil
		}
		rows := [][]string{{"RUN", "DUE", "STATE", "NODE", "ATTEMPTS", "TOOK", "WHY"}}
		for _, run := range runs {
			rows = append(rows, runRow(run))
		}
		writeTable(w, rows)
		return nil
	})
}

func runRow(run api.JobRun) []string {
	number, due, state, attempts, took := "-", run.Due.Local().Format(time.Stamp), string(run.State), "", ""
	if run.Number > 0 {
		number = strconv.Itoa(run.Number)
	}
	if run.Manual {
		due += " by command"
	}
	if run.Missed > 1 {
		due, state = due+" to "+run.LastDue.Local().Format(time.Stamp), fmt.Sprint(run.Missed, " missed")
	}
	if run.Attempt > 1 {
		attempts = strconv.Itoa(run.Attempt)
	}
	if !run.Ended.IsZero() {
		took = run.Ended.Sub(run.Started).Round(100 * time.Millisecond).String()
	}
	return []string{number, due, state, run.Node, attempts, took, cmp.Or(run.Reason, run.Warning)}
}

func writeJobLosses(w io.Writer, losses []api.JobLoss) {
	for _, loss := range losses {
		if loss.Run > 0 {
			say(w, "  job %s: run %d is cut short", loss.Name, loss.Run)
		}
		if loss.Stops {
			say(w, "  job %s misses its runs", loss.Name)
		}
	}
}
