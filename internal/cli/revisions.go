package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/inert"
)

// bundleFlag adds --base to a command, and returns what reads its config file.
func bundleFlag(cmd *cobra.Command) func(path string) (config.Bundle, error) {
	base := cmd.Flags().String("base", "", "read the files that it names from `DIR` instead of its own folder")
	return func(path string) (config.Bundle, error) {
		cfg, bundle, err := config.Load(path, *base)
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), err)
			return bundle, errSilent
		}
		for _, warning := range cfg.Warnings {
			warning.Message = "warning: " + warning.Message
			fmt.Fprintln(cmd.ErrOrStderr(), warning)
		}
		return bundle, nil
	}
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plan FILE", Short: "Show what applying a config would change", Args: cobra.ExactArgs(1)}
	client, load, asJSON := clientFlag(cmd), bundleFlag(cmd), cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		bundle, err := load(args[0])
		if err != nil {
			return err
		}
		plan, err := api.Do(cmd.Context(), client(), api.PostPlan, bundle)
		if err != nil {
			return err
		} else if *asJSON {
			return writeJSON(cmd.OutOrStdout(), plan)
		}
		if writePlan(cmd.OutOrStdout(), plan); plan.Changed {
			fmt.Fprintf(cmd.ErrOrStderr(), "To apply exactly this, give `drover apply` the flag --if-revision %d.\n", plan.Base.Number)
		}
		return nil
	}
	return cmd
}

func writePlan(w io.Writer, plan api.Plan) {
	if !plan.Changed {
		fmt.Fprintf(w, "no changes from revision %d\n", plan.Base.Number)
		return
	}
	for line := range strings.Lines(plan.Diff) {
		if !strings.HasPrefix(line, "diff ") {
			fmt.Fprintln(w, inert.Printable(strings.TrimRight(line, "\r\n")))
		}
	}
	if len(plan.Consequences) == 0 {
		fmt.Fprintln(w, "\nNo setting changes.")
		return
	}
	fmt.Fprintln(w, "\nCONSEQUENCES")
	for _, line := range plan.Consequences {
		fmt.Fprintln(w, "  "+inert.Printable(line))
	}
}

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make a config the cluster's next revision",
		Long: `Make a config, and the files that it names, the cluster's next revision, and
wait until every node that is up runs it. The same content again changes nothing.
On a terminal it shows the plan and asks first. The exit status is 1 if a node
that is up cannot run the revision.`,
		Args: cobra.ExactArgs(1),
	}
	client, load, confirm := clientFlag(cmd), bundleFlag(cmd), yesFlag(cmd)
	local := cmd.Flags().Bool("local", false, "change this node alone, until the next revision; needs no quorum")
	base := cmd.Flags().Int64("if-revision", 0, "refuse unless the cluster is still at revision `N`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request := api.ApplyRequest{Local: *local}
		if cmd.Flags().Changed("if-revision") {
			if request.Base = base; *local {
				return usageError{errors.New("--local makes no revision, so --if-revision does not go with it")}
			}
		}
		if request.Bundle, err = load(args[0]); err != nil {
			return err
		}
		if confirm.asks() && request.Base == nil {
			plan, err := api.Do(cmd.Context(), client(), api.PostPlan, request.Bundle)
			if err == nil && plan.Changed {
				writePlan(cmd.ErrOrStderr(), plan)
				err = confirm.ask()
			}
			if request.Base = &plan.Base.Number; err != nil {
				return err
			}
		}
		applied, err := api.Do(cmd.Context(), client(), api.PostApply, request)
		if err != nil {
			return err
		} else if *local && !*asJSON {
			fmt.Fprintln(cmd.OutOrStdout(), "this node alone runs the config, until the next revision")
			return nil
		}
		return writeApplied(cmd, applied, *asJSON)
	}
	return cmd
}

func writeApplied(cmd *cobra.Command, applied api.Applied, asJSON bool) (err error) {
	switch {
	case asJSON:
		err = writeJSON(cmd.OutOrStdout(), applied)
	case applied.Changed:
		fmt.Fprintf(cmd.OutOrStdout(), "made revision %d\n", applied.Revision.Number)
	default:
		fmt.Fprintf(cmd.OutOrStdout(), "unchanged: this is revision %d\n", applied.Revision.Number)
	}
	for _, lag := range applied.Lagging {
		if lag.Down {
			fmt.Fprintln(cmd.ErrOrStderr(), inert.Printable(lag.Node+" is down, and will run it when it returns"))
		} else {
			fmt.Fprintln(cmd.ErrOrStderr(), inert.Printable(lag.Node+" does not run it: "+lag.Reason))
			err = errSilent
		}
	}
	return err
}

// revisionArg reads the optional argument that names a revision.
func revisionArg(args []string) (request api.RevisionRequest, err error) {
	if len(args) > 0 {
		if request.Number, err = strconv.ParseInt(args[0], 10, 64); err != nil || request.Number < 1 {
			return request, usageError{fmt.Errorf("a revision is a number from 1 up, not %q", args[0])}
		}
	}
	return request, nil
}

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Apply an earlier revision again",
		Long: `Make a new revision with the content of an earlier one, by default the one
before the current. So a second rollback undoes the first.`,
		Args: cobra.MaximumNArgs(1),
	}
	client, asJSON := clientFlag(cmd), cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request, err := revisionArg(args)
		if err != nil {
			return err
		}
		applied, err := api.Do(cmd.Context(), client(), api.PostRollback, request)
		if err != nil {
			return err
		}
		return writeApplied(cmd, applied, *asJSON)
	}
	return cmd
}

func newConfigCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config [REVISION]", Short: "Print the config that this node runs, or a revision", Args: cobra.MaximumNArgs(1)}
	client, asJSON := clientFlag(cmd), cmd.Flags().Bool("json", false, "print JSON")
	history := cmd.Flags().Bool("history", false, "list the revisions that are kept")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *history {
			return writeHistory(cmd, client(), *asJSON)
		}
		request, err := revisionArg(args)
		if err != nil {
			return err
		}
		shown, err := api.Do(cmd.Context(), client(), api.PostConfig, request)
		if err != nil {
			return err
		} else if *asJSON {
			return writeJSON(cmd.OutOrStdout(), shown)
		}
		if shown.Local {
			fmt.Fprintln(cmd.ErrOrStderr(), "This is what this node runs; it is not the cluster's current revision.")
		}
		_, err = io.WriteString(cmd.OutOrStdout(), shown.Text) // byte for byte, to be saved
		return err
	}
	return cmd
}

func writeHistory(cmd *cobra.Command, client *api.Client, asJSON bool) error {
	revisions, err := api.Do(cmd.Context(), client, api.GetRevisions, api.None{})
	if err != nil {
		return err
	} else if asJSON {
		return writeJSON(cmd.OutOrStdout(), revisions)
	}
	rows := [][]string{{"REVISION", "MADE", "ON", "BY"}}
	for _, r := range revisions {
		rows = append(rows, []string{strconv.FormatInt(r.Number, 10), r.Time.Local().Format(time.DateTime), r.Node, r.Note})
	}
	writeTable(cmd.OutOrStdout(), rows)
	return nil
}
