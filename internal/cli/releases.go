package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/phrase"
)

const askEvery = 500 * time.Millisecond

// waiter waits for the rollouts of a revision, if its command's flags say so.
type waiter struct {
	cmd     *cobra.Command
	wanted  func() bool
	timeout *time.Duration
	asJSON  *bool
	service string // the only one that counts, if any
	// forFile says that the operator asked for the file's versions, so one that is rolled back is a failure.
	forFile bool
}

// waitFlags adds --json, --timeout, and --wait or --no-wait to a command.
func waitFlags(cmd *cobra.Command, byDefault bool) *waiter {
	w := &waiter{cmd: cmd, asJSON: jsonFlag(cmd)}
	w.timeout = cmd.Flags().Duration("timeout", 30*time.Minute, "how long to wait for the rollout, which then goes on")
	if byDefault {
		detach := cmd.Flags().Bool("no-wait", false, "do not wait for the rollout")
		w.wanted = func() bool { return !*detach }
	} else {
		wait := cmd.Flags().Bool("wait", false, "wait for the services' rollouts, and exit with their result")
		w.wanted = func() bool { return *wait }
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case cmd.Flags().Changed("timeout") && !w.wanted():
			return usageError{errors.New("--timeout goes with --wait, and not with --no-wait")}
		case *w.timeout <= 0:
			return usageError{errors.New("--timeout must be more than 0, such as 10m")}
		}
		return nil
	}
	return w
}

// finish tells of a revision, and of what came of it.
func (w *waiter) finish(applied api.Applied) error {
	if !w.wanted() {
		return writeApplied(w.cmd, applied, *w.asJSON)
	}
	if *w.asJSON {
		writeNotices(w.cmd, applied)
	} else {
		writeRevision(w.cmd, applied)
	}
	var watches []*watch
	err := writeLagging(w.cmd, applied)
	if err == nil {
		watches, err = w.await(applied.Revision.Number)
	}
	awaited := api.Awaited{Applied: applied, Rollouts: []api.Rollout{}}
	for _, watch := range watches {
		awaited.Rollouts = append(awaited.Rollouts, watch.Rollout)
		switch {
		case watch.open() || watch.failed():
			say(w.cmd.ErrOrStderr(), "%s: %s: %s", watch.Service, watch.Result, watch.Message)
		case !*w.asJSON:
			say(w.cmd.OutOrStdout(), "%s: %s", watch.Service, watch.Message)
		}
	}
	if *w.asJSON {
		err = errors.Join(err, writeJSON(w.cmd.OutOrStdout(), awaited))
	}
	return err
}

// await returns once all rollouts are done, or one has failed.
func (w *waiter) await(revision int64) (watches []*watch, err error) {
	ctx, cancel := context.WithTimeoutCause(w.cmd.Context(), *w.timeout, fmt.Errorf("timed out after %s", *w.timeout))
	defer cancel()
	client := clientOf(w.cmd)
	goals, err := persist(ctx, func() ([]api.Goal, error) {
		ctx, cancel := context.WithTimeout(ctx, stuckAfter)
		defer cancel()
		return api.Do(ctx, client, api.PostGoals, api.GoalsRequest{Revision: revision})
	})
	for first := true; err == nil; first = false {
		var status api.Status
		if status, err = persist(ctx, func() (api.Status, error) { return statusAt(ctx, client, revision) }); err != nil {
			break
		}
		if first {
			watches = w.choose(goals, status)
		}
		var waits []string
		for _, watch := range watches {
			if !watch.failed() {
				watch.look(status, time.Now())
			}
			if watch.open() {
				waits = append(waits, watch.Service+": "+watch.Message)
			}
		}
		if slices.ContainsFunc(watches, (*watch).failed) {
			return watches, errSilent
		} else if len(waits) == 0 {
			return watches, nil
		}
		reportProgress(ctx, "%s", strings.Join(phrase.AtMost(3, waits), "; "))
		err = pause(ctx)
	}
	return watches, fmt.Errorf("revision %d stands, but the wait for its rollout has ended: %w", revision, err)
}

func (w *waiter) choose(goals []api.Goal, status api.Status) (watches []*watch) {
	for _, goal := range goals {
		watch := newWatch(goal)
		unfinished := func(s api.Service) bool {
			return s.Name == goal.Service && s.Good != s.Version && s.Version == goal.Version
		}
		switch {
		case w.service != "" && goal.Service != w.service:
			continue
		case w.forFile && goal.RolledBackTo > 0:
			watch.end(api.RolloutRolledBack, "it does not run the file's version")
		case w.service == "" && !goal.Changed && !slices.ContainsFunc(status.Services, unfinished):
			continue
		}
		watches = append(watches, watch)
	}
	return watches
}

// statusAt refuses a status that cannot tell how a revision is doing.
func statusAt(ctx context.Context, client *api.Client, revision int64) (api.Status, error) {
	status, err := client.Status(ctx)
	switch {
	case err != nil:
	case !status.Store.Quorum:
		err = errors.New("the store has no quorum")
	case status.Revision < revision:
		err = fmt.Errorf("%s is at revision %d", status.Node, status.Revision)
	}
	return status, err
}

// persist repeats a call that fails, for as long as a node may take to restart.
func persist[Answer any](ctx context.Context, call func() (Answer, error)) (Answer, error) {
	for began := time.Now(); ; {
		answer, err := call()
		switch {
		case err == nil, errors.Is(err, api.ErrLoginEnded), time.Since(began) > outageFor:
			return answer, err
		case ctx.Err() != nil:
			return answer, context.Cause(ctx)
		}
		reportProgress(ctx, "waiting for the cluster: %v", err)
		if ended := pause(ctx); ended != nil {
			return answer, fmt.Errorf("%w: %w", ended, err)
		}
	}
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(askEvery):
		return nil
	}
}

// apply repeats a request whose answer was lost with its node. That makes the revision
// at most once, and never on top of another's.
func (w *waiter) apply(request api.ApplyRequest) (api.Applied, error) {
	if !w.wanted() {
		return ask(w.cmd, api.PostApply, request)
	}
	ctx, client := w.cmd.Context(), clientOf(w.cmd)
	before, err := client.Status(ctx)
	if err != nil {
		return api.Applied{}, err
	}
	request.SentAt = time.Now()
	applied, err := ask(w.cmd, api.PostApply, request)
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		return applied, err
	}
	ctx, cancel := context.WithTimeout(ctx, *w.timeout)
	defer cancel()
	if _, err := persist(ctx, func() (api.Status, error) { return statusAt(ctx, client, before.Revision) }); err != nil {
		return applied, fmt.Errorf("the node went away, and it is not known whether it made the revision: %w", err)
	}
	if request.SentAt = time.Now(); request.Base == nil {
		request.Base = &before.Revision
	}
	return ask(w.cmd, api.PostApply, request)
}

func newRestartCommand() *cobra.Command {
	return releaseCommand(api.PostRestart, &cobra.Command{
		Use:   "restart SERVICE",
		Short: "Replace a service's replicas, one at a time",
		Long: `Make a revision in which the service has a new version of the same program, and
wait until that has rolled out. It keeps the rules of any rollout: it fails no
request, keeps a majority, and halts if a new replica does not stay ready.`,
	})
}

func newPromoteCommand() *cobra.Command {
	return releaseCommand(api.PostPromote, &cobra.Command{
		Use:   "promote SERVICE",
		Short: "Roll a service's canary out to all replicas",
		Long: `Let the version that waits at the service's canary replace the other replicas,
and wait until it has. "drover rollback --service SERVICE" drops it instead.`,
	})
}

func releaseCommand(route api.Route[api.ReleaseRequest, api.Applied], cmd *cobra.Command) *cobra.Command {
	wait, base := waitFlags(cmd, true), baseFlag(cmd)
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		applied, err := ask(cmd, route, api.ReleaseRequest{Service: args[0], Base: base()})
		if err != nil {
			return err
		}
		wait.service = args[0]
		return wait.finish(applied)
	}
	return onNode(cmd)
}

// baseFlag adds --if-revision to a command. What it returns gives nil without the flag.
func baseFlag(cmd *cobra.Command) func() *int64 {
	base := cmd.Flags().Int64("if-revision", 0, "refuse unless the cluster is still at revision `N`")
	return func() *int64 {
		if cmd.Flags().Changed("if-revision") {
			return base
		}
		return nil
	}
}
