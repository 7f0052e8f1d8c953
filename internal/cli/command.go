package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
)

// ask makes a call to the node that a command's flags name.
func ask[Request, Answer any](cmd *cobra.Command, route api.Route[Request, Answer], request Request) (Answer, error) {
	return api.Do(cmd.Context(), clientOf(cmd), route, request)
}

// query completes a command that fetches one answer from a node, and writes it in words or as JSON.
func query[Answer any](cmd *cobra.Command, fetch func(args []string) (Answer, error), inWords func(io.Writer, Answer) error) *cobra.Command {
	asJSON := jsonFlag(onNode(cmd))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		answer, err := fetch(args)
		if err != nil {
			return err
		} else if *asJSON {
			return writeJSON(cmd.OutOrStdout(), answer)
		}
		return inWords(cmd.OutOrStdout(), answer)
	}
	return cmd
}

// action completes a command that has a node do something, and says in one line what came of it.
func action(cmd *cobra.Command, do func(args []string) (outcome string, err error)) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		outcome, err := do(args)
		if err == nil {
			say(cmd.OutOrStdout(), "%s", outcome)
		}
		return err
	}
	return onNode(cmd)
}

// parent is a command that only holds others.
func parent(use, short, withoutOne string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		return usageError{errors.New(withoutOne)}
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// say writes one line, in which text from users and other machines stays text.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, escape.Printable(fmt.Sprintf(format, args...)))
}

func writeJSON[T any](w io.Writer, v T) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}
