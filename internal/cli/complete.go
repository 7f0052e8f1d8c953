package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"drover/internal/api"
)

// completeWithin keeps a frozen node from freezing the shell.
const completeWithin = 3 * time.Second

// addCompletion completes flags and arguments.
func addCompletion(root *cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd.ValidArgsFunction == nil && len(cmd.ValidArgs) == 0 && !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = completeArguments
		}
		for flag, words := range map[string][]string{"log-format": {"text", "json"}, "log-level": {"debug", "info", "warn", "error"}} {
			// It fails for a command that lacks the flag.
			_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
		}
		for _, flag := range []string{"service", "retry"} {
			_ = cmd.RegisterFlagCompletionFunc(flag, completeService) // likewise
		}
	})
}

func completeService(cmd *cobra.Command, _ []string, begun string) ([]string, cobra.ShellCompDirective) {
	if cmd.Flag("server") == nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return liveNames(cmd.Context(), clientOf(cmd), []string{"SERVICE"}, nil, begun), cobra.ShellCompDirectiveNoFileComp
}

// placeholders lists what the argument after the given ones may be.
func placeholders(use string, given int) (names []string) {
	words := strings.Fields(use)[1:]
	if last := len(words) - 1; given > last && last >= 0 && strings.Contains(words[last], "...") {
		given = last
	}
	for i := given; i < len(words); i++ {
		names = append(names, strings.Split(strings.Trim(words[i], "[]."), "|")...)
		if !strings.HasPrefix(words[i], "[") || i+1 < len(words) && strings.HasPrefix(words[i+1], "[") {
			break // only an optional one before a required one can be skipped
		}
	}
	return names
}

// completeArguments completes what a command's usage line names, such as NODE, with
// the running cluster's names.
func completeArguments(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
	wanted := placeholders(cmd.Use, len(args))
	switch {
	case slices.Contains(wanted, "FILE"):
		return nil, cobra.ShellCompDirectiveDefault
	case slices.Contains(wanted, "DIR"), slices.Contains(wanted, "FOLDER"):
		return nil, cobra.ShellCompDirectiveFilterDirs
	case len(wanted) == 0 || cmd.Flag("server") == nil:
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return liveNames(cmd.Context(), clientOf(cmd), wanted, args, begun), cobra.ShellCompDirectiveNoFileComp
}

func liveNames(ctx context.Context, client *api.Client, wanted, args []string, begun string) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, completeWithin)
	defer cancel()
	if slices.Contains(wanted, "REVISION") {
		revisions, _ := api.Do(ctx, client, api.GetRevisions, api.None{}) // with no node there is nothing to offer
		for _, r := range revisions {
			names = append(names, fmt.Sprint(r.Number))
		}
	} else if status, err := client.Status(ctx); err == nil {
		for _, placeholder := range wanted {
			names = append(names, namesIn(status, placeholder, args)...)
		}
	}
	// Bash expands what it is offered, and labels are any text.
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:/=[]", r)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, begun) || strings.ContainsFunc(name, odd) })
	slices.Sort(names)
	return slices.Compact(names)
}

func namesIn(s api.Status, placeholder string, args []string) (names []string) {
	add := func(when, name string) {
		if when == placeholder {
			names = append(names, name)
		}
	}
	for _, n := range s.Nodes {
		add("NODE", n.Name)
		for label := range maps.Keys(n.Labels) {
			add("LABEL=VALUE", label+"="+n.Labels[label])
		}
	}
	for _, a := range s.Addresses {
		add("ADDRESS", a.Name)
	}
	for _, b := range s.Balancers {
		add("BALANCER", b.Name)
		for _, backend := range b.Backends {
			if len(args) == 0 || args[0] == b.Name {
				add("BACKEND", backend.Name)
			}
		}
	}
	for _, job := range s.Jobs {
		add("JOB", job.Name)
	}
	for _, service := range s.Services {
		add("SERVICE", service.Name)
		for _, r := range service.Replicas {
			add("REPLICA", fmt.Sprintf("%s-%d", service.Name, r.Index))
		}
	}
	return names
}
