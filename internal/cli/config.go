package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/escape"
)

func newConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config [REVISION]",
		Short: "Print or write out the config that this node runs, or a revision",
		Long: `Print the config file that this node runs, or that of a revision. With --write, put
it into a folder as drover.yaml, with all the files that it names but the secret.
What differs there is first copied to .replaced in that folder. In the folder of
this node's own config file, it takes that file's name.`,
		Args: cobra.MaximumNArgs(1),
	}
	confirm, asJSON := yesFlag(cmd), jsonFlag(cmd)
	history := cmd.Flags().Bool("history", false, "list the revisions that are kept")
	into := cmd.Flags().String("write", "", "write the config and its files to `DIR`")
	conflict := cmd.Flags().Bool("conflict", false, "take the change that this node has set aside as a conflict")
	dismiss := cmd.Flags().Bool("dismiss", false, "forget that change")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		number, err := revisionArg(args)
		writes := cmd.Flags().Changed("write")
		switch {
		case err != nil:
			return err
		case writes && (*into == "" || *history || *dismiss || *asJSON):
			return usageError{errors.New("--write takes a folder, and does not go with --history, --dismiss or --json")}
		case number > 0 && (*conflict || *dismiss):
			return usageError{errors.New("a conflict is no revision, so it has no number")}
		case *history:
			return writeHistory(cmd, *asJSON)
		}
		shown, err := ask(cmd, api.PostConfig, api.ConfigRequest{Number: number, Conflict: *conflict || *dismiss, Contents: writes})
		switch {
		case err != nil:
			return err
		case *dismiss:
			return dismissConflict(cmd, confirm)
		case *asJSON:
			return writeJSON(cmd.OutOrStdout(), shown)
		case shown.Local:
			fmt.Fprintln(cmd.ErrOrStderr(), "This is what this node runs; it is not the cluster's current revision.")
		}
		for _, name := range slices.Sorted(maps.Keys(shown.RolledBack)) {
			say(cmd.ErrOrStderr(), "%s.", api.DescribeRollback(name, shown.RolledBack[name]))
		}
		if writes {
			err = writeConfig(cmd, shown, *into)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), shown.Text) // byte for byte, to be saved
		}
		// That may have been the node's own file, which can be edited next. A node that
		// is not told sees it within two seconds.
		_, _ = ask(cmd, api.PostLook, api.None{})
		return err
	}
	return onNode(cmd)
}

func dismissConflict(cmd *cobra.Command, confirm confirmation) error {
	if err := confirm.require("This forgets the change that `drover config --conflict` shows."); err != nil {
		return err
	}
	_, err := ask(cmd, api.PostDismiss, api.None{})
	return err
}

func writeConfig(cmd *cobra.Command, shown api.Config, dir string) error {
	if shown.Contents == nil {
		return errors.New("the node sent no files; it may run an earlier version of drover")
	}
	written, err := config.WriteFiles(shown.Contents, dir, shown.OwnFile, time.Now())
	if written.Replaced != "" {
		say(cmd.ErrOrStderr(), "What differed is kept in %s.", written.Replaced)
	}
	for _, path := range written.Paths {
		fmt.Fprintln(cmd.OutOrStdout(), escape.Printable(path))
	}
	for _, outside := range written.Shadowed {
		say(cmd.ErrOrStderr(), "%s differs, and is outside the folder, so it is left as it is. It is what counts on this machine: move it aside, and copy %s there.",
			outside.Named, outside.Written)
	}
	for _, name := range slices.Sorted(maps.Keys(shown.Scale)) {
		say(cmd.ErrOrStderr(), "The cluster also has `drover scale %s %d`, which is in no file.", name, shown.Scale[name])
	}
	return err
}

func writeHistory(cmd *cobra.Command, asJSON bool) error {
	revisions, err := ask(cmd, api.GetRevisions, api.None{})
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
