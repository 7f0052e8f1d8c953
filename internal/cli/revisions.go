package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/escape"
)

// offerFlags adds --base, --revert and --retry to a command, and returns what reads its config file.
func offerFlags(cmd *cobra.Command) func(path string) (config.Bundle, api.Offer, error) {
	base := cmd.Flags().String("base", "", "read the files that it names from `DIR` instead of its own folder")
	revert := cmd.Flags().Bool("revert", false, "take also the files that are older than the cluster's")
	retry := cmd.Flags().StringSlice("retry", nil, "end the rollback of a `SERVICE`, and take the file's version of it")
	return func(path string) (config.Bundle, api.Offer, error) {
		cfg, bundle, err := config.LoadOffer(path, *base)
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), err)
			return bundle, api.Offer{}, errSilent
		}
		writeConfigWarnings(cmd.ErrOrStderr(), cfg.Warnings)
		offer, err := describeCopies(bundle, config.Folder{Main: path, Base: cmp.Or(*base, filepath.Dir(path))})
		offer.Revert, offer.Retry = *revert, *retry
		return bundle, offer, err
	}
}

func describeCopies(bundle config.Bundle, from config.Folder) (offer api.Offer, err error) {
	offer.Copies = map[string]config.Copy{}
	for name := range bundle.Unpack() {
		at := from.Copy(name)
		if at.Path, err = filepath.Abs(at.Path); err != nil {
			return offer, err
		}
		offer.Copies[name] = at
	}
	offer.SentAt = time.Now()
	offer.Host, err = os.Hostname()
	return offer, err
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plan FILE", Short: "Show what applying a config would change", Args: cobra.ExactArgs(1)}
	load := offerFlags(cmd)
	return query(cmd, func(args []string) (api.Plan, error) {
		bundle, offer, err := load(args[0])
		if err != nil {
			return api.Plan{}, err
		}
		return ask(cmd, api.PostPlan, api.PlanRequest{Bundle: bundle, Offer: offer})
	}, func(w io.Writer, plan api.Plan) error {
		writePlan(w, plan)
		if plan.Changed && len(plan.Refusals) == 0 {
			say(cmd.ErrOrStderr(), "To apply exactly this, give `drover apply` the flag --if-revision %d.", plan.Base.Number)
		}
		return nil
	})
}

func writePlan(w io.Writer, plan api.Plan) {
	for line := range strings.Lines(plan.Diff) {
		if !strings.HasPrefix(line, "diff ") {
			fmt.Fprintln(w, escape.Printable(strings.TrimRight(line, "\r\n")))
		}
	}
	if !plan.Changed {
		fmt.Fprintf(w, "no changes from revision %d\n", plan.Base.Number)
	} else if len(plan.Consequences) == 0 {
		fmt.Fprintln(w, "\nNo setting changes.")
	}
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintln(w, "\n"+title)
		}
		for _, line := range lines {
			fmt.Fprintln(w, "  "+escape.Printable(line))
		}
	}
	section("CONSEQUENCES", plan.Consequences)
	section("APPLY WILL REFUSE THIS", plan.Refusals)
}

const forceUsage = "go on although a node cannot run it, or an address would have no holder"

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make a config the cluster's next revision",
		Long: `Make a config, and the files that it names, the cluster's next revision, and
wait until every node that is up runs it. The same content again changes nothing.
On a terminal it shows the plan and asks first.

It refuses a config that a node which is up cannot run, or that leaves a served
address with no possible holder. A named file that the cluster has replaced, and
that has not been written since, does not replace the cluster's.

With --wait, the exit status is 0 only once the services run the file's versions
and those have stayed ready, or wait at a canary that has.`,
		Args: cobra.ExactArgs(1),
	}
	load, confirm := offerFlags(cmd), yesFlag(cmd)
	local := cmd.Flags().Bool("local", false, "change this node alone; without a quorum, until there is one to give the change to")
	force := cmd.Flags().Bool("force", false, forceUsage)
	base, wait := baseFlag(cmd), waitFlags(cmd, false)
	wait.forFile = true
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request := api.ApplyRequest{Local: *local, Force: *force, Base: base()}
		if *local && (request.Base != nil || wait.wanted()) {
			return usageError{errors.New("--local makes no revision, so --if-revision does not go with it, nor does --wait")}
		}
		if request.Bundle, request.Offer, err = load(args[0]); err != nil {
			return err
		}
		if confirm.asks() && request.Base == nil {
			plan, err := ask(cmd, api.PostPlan, api.PlanRequest{Bundle: request.Bundle, Offer: request.Offer})
			if err == nil && plan.Changed && (len(plan.Refusals) == 0 || *force || *local) {
				writePlan(cmd.ErrOrStderr(), plan)
				err = confirm.ask()
			}
			if err != nil {
				return err
			}
			request.Base, request.SentAt = &plan.Base.Number, time.Now()
		}
		applied, err := wait.apply(request)
		if err != nil {
			return err
		} else if *local && !*wait.asJSON {
			writeNotices(cmd, applied)
			fmt.Fprintln(cmd.OutOrStdout(), describeLocal(applied))
			return nil
		}
		return wait.finish(applied)
	}
	return onNode(cmd)
}

func describeLocal(applied api.Applied) string {
	if applied.Pending {
		return "this node alone runs the config; it becomes a revision once the store has a quorum"
	}
	return "this node alone runs the config, until the next revision"
}

func writeNotices(cmd *cobra.Command, applied api.Applied) {
	for _, note := range applied.Notes {
		fmt.Fprintln(cmd.ErrOrStderr(), escape.Printable(note))
	}
}

func writeApplied(cmd *cobra.Command, applied api.Applied, asJSON bool) error {
	if !asJSON {
		writeRevision(cmd, applied)
		return writeLagging(cmd, applied)
	}
	writeNotices(cmd, applied)
	return errors.Join(writeJSON(cmd.OutOrStdout(), applied), writeLagging(cmd, applied))
}

func writeRevision(cmd *cobra.Command, applied api.Applied) {
	writeNotices(cmd, applied)
	if applied.Changed {
		fmt.Fprintf(cmd.OutOrStdout(), "made revision %d\n", applied.Revision.Number)
	} else {
		fmt.Fprintf(cmd.OutOrStdout(), "unchanged: this is revision %d\n", applied.Revision.Number)
	}
}

// writeLagging fails if a node that is up does not run the revision.
func writeLagging(cmd *cobra.Command, applied api.Applied) (err error) {
	for _, lag := range applied.Lagging {
		if lag.Down {
			fmt.Fprintln(cmd.ErrOrStderr(), escape.Printable(lag.Node+" is down, and will run it when it returns"))
		} else {
			fmt.Fprintln(cmd.ErrOrStderr(), escape.Printable(lag.Node+" does not run it: "+lag.Reason))
			err = errSilent
		}
	}
	return err
}

// revisionArg reads the optional argument that names a revision.
func revisionArg(args []string) (int64, error) {
	if len(args) == 0 {
		return 0, nil
	}
	number, err := strconv.ParseInt(args[0], 10, 64)
	if err != nil || number < 1 {
		return 0, usageError{fmt.Errorf("a revision is a number from 1 up, not %q", args[0])}
	}
	return number, nil
}

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Apply an earlier revision again",
		Long: `Make a new revision with the content of an earlier one, by default the one
before the current. So a second rollback undoes the first.

With --service, only that service and the files that it names go back, by default
to its last good version. That also drops a canary. The config file stays as it is,
and the service stays back until the file changes it, or "drover apply --retry".`,
		Args: cobra.MaximumNArgs(1),
	}
	wait := waitFlags(cmd, false)
	cmd.Flags().StringVar(&wait.service, "service", "", "take only this `SERVICE` back")
	force := cmd.Flags().Bool("force", false, forceUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		number, err := revisionArg(args)
		if err != nil {
			return err
		}
		var applied api.Applied
		request := api.RevisionRequest{Number: number, Force: *force}
		if cmd.Flags().Changed("service") { // an empty name must not take all back
			applied, err = ask(cmd, api.PostRollbackService, api.ServiceRollbackRequest{Service: wait.service, RevisionRequest: request})
		} else {
			applied, err = ask(cmd, api.PostRollback, request)
		}
		if err != nil {
			return err
		}
		return wait.finish(applied)
	}
	return onNode(cmd)
}
