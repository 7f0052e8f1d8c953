package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/phrase"
)

func newScaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale SERVICE N",
		Short: "Change the number of a service's replicas",
		Long: `Make a revision in which the service has N replicas, and wait until they are
ready or cannot be placed. The number holds until the config file's own
count for that service changes.`,
		Args: cobra.ExactArgs(2),
	}
	detach := cmd.Flags().Bool("no-wait", false, "do not wait for the replicas")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		count, err := strconv.Atoi(args[1])
		if err != nil || count < 0 {
			return usageError{fmt.Errorf("expected a number of replicas, not %q", args[1])}
		}
		applied, err := ask(cmd, api.PostScale, api.ScaleRequest{Service: args[0], Replicas: count})
		if err == nil {
			err = writeApplied(cmd, applied, false)
		}
		if err != nil || *detach {
			return err
		}
		services, err := awaitServices(cmd, func(s api.Service) bool { return s.Name == args[0] })
		for _, s := range services {
			say(cmd.OutOrStdout(), "%s has %d of %d replicas ready", s.Name, s.Ready, s.Wanted)
			writeNotes(cmd.ErrOrStderr(), serviceNotes(s))
			if s.State == api.ServiceHalted || s.State == api.ServiceFrozen {
				err = errSilent
			}
		}
		return err
	}
	return onNode(cmd)
}

// awaitServices waits until none of the chosen services is changing, and returns them.
func awaitServices(cmd *cobra.Command, chosen func(api.Service) bool) ([]api.Service, error) {
	for {
		status, err := clientOf(cmd).Status(cmd.Context())
		services := slices.DeleteFunc(status.Services, func(s api.Service) bool { return !chosen(s) })
		if err != nil || !slices.ContainsFunc(services, func(s api.Service) bool { return s.State == api.ServiceChanging }) {
			return services, err
		}
		counts := phrase.Each(services, func(s api.Service) string { return fmt.Sprintf("%s has %d of %d ready", s.Name, s.Ready, s.Wanted) })
		reportProgress(cmd.Context(), "waiting for replicas: %s", strings.Join(counts, ", "))
		time.Sleep(300 * time.Millisecond)
	}
}

func newAbandonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "abandon REPLICA",
		Short: "Let a replica start afresh, without its data",
		Long: `Free a replica of a service with "data: true", such as search-1, from the node
that has its data. It stops, and is placed like a new one. Nothing is deleted:
placed on the same node again, it finds its files.`,
		Args: cobra.ExactArgs(1),
	}
	confirm := yesFlag(cmd)
	return action(cmd, func(args []string) (string, error) {
		if err := confirm.require(args[0] + " stops, and may start on another node with an empty data folder."); err != nil {
			return "", err
		}
		done, err := ask(cmd, api.PostAbandon, api.AbandonRequest{Replica: args[0]})
		return fmt.Sprintf("%s is no longer tied to %s, where its files stay", args[0], done.Node), err
	})
}

func serviceRows(services []api.Service) (rows [][]string, notes []string) {
	rows = [][]string{{"SERVICE", "READY", "STATE", "ON"}}
	for _, s := range services {
		counts, on := map[string]int{}, []string{}
		for _, r := range s.Replicas {
			if r.State == "ready" {
				counts[r.Node]++
			}
		}
		for _, node := range slices.Sorted(maps.Keys(counts)) {
			on = append(on, strings.TrimSuffix(fmt.Sprintf("%s(%d)", node, counts[node]), "(1)"))
		}
		if len(on) > 8 {
			on = []string{fmt.Sprint(len(on), " nodes")}
		}
		state := string(s.State)
		if s.Canary > 0 {
			state += ", canary"
		}
		rows = append(rows, []string{s.Name, fmt.Sprintf("%d of %d", s.Ready, s.Wanted), state, strings.Join(on, " ")})
		notes = append(notes, serviceNotes(s)...)
	}
	return rows, notes
}

func serviceNotes(s api.Service) (notes []string) {
	if s.Reason != "" {
		notes = append(notes, s.Name+": "+s.Reason)
	}
	told := slices.DeleteFunc(slices.Clone(s.Replicas), func(r api.Replica) bool { return r.State == "ready" && r.Warning == "" })
	for _, g := range phrase.Gather(told, func(r api.Replica) (string, string) {
		name := strings.TrimSuffix(fmt.Sprintf("%s-%d on %s", s.Name, r.Index, r.Node), " on ")
		words := slices.DeleteFunc([]string{r.Reason, r.Warning}, func(text string) bool { return text == "" })
		return name, strings.TrimSuffix(r.State+": "+strings.Join(words, "; "), ": ")
	}) {
		notes = append(notes, g.List()+": "+g.Text)
	}
	return append(notes, s.Notes...)
}

func newWhatIfCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "whatif NODE|LABEL=VALUE", Short: "Show what losing a node, or all nodes with a label, would do", Args: cobra.ExactArgs(1)}
	return query(cmd, func(args []string) (api.WhatIf, error) {
		return ask(cmd, api.PostWhatIf, api.WhatIfRequest{Lose: args[0]})
	}, writeWhatIf)
}

func writeWhatIf(w io.Writer, result api.WhatIf) error {
	say(w, "Without %s:", strings.Join(result.Nodes, ", "))
	for _, move := range result.Addresses {
		switch {
		case move.Reason != "":
			say(w, "  address %s has no holder: %s", move.Address, move.Reason)
		case move.To == "":
			say(w, "  address %s has no fit node left", move.Address)
		default:
			say(w, "  address %s moves from %s to %s", move.Address, move.From, move.To)
		}
	}
	if len(result.Addresses) == 0 {
		say(w, "  no address moves")
	}
	if store := result.Store; store.Quorum {
		say(w, "  the store keeps its quorum, with %d of %d voters", store.Left, store.Voters)
	} else {
		say(w, "  the store loses its quorum, with %d of %d voters: no replica is replaced, and exclusive ones stop", store.Left, store.Voters)
	}
	writeJobLosses(w, result.Jobs)
	for _, o := range result.Drain {
		if o.Passing {
			say(w, "  a drain would wait, as %s", o.Reason)
		} else {
			say(w, "  a drain would be refused, as %s", o.Reason)
		}
	}
	for _, s := range result.Services {
		fate := fmt.Sprintf("keeps %d of its %d ready replicas", s.Left, s.Ready)
		switch {
		case s.Left == s.Ready:
			say(w, "  service %s loses no replica", s.Name)
			continue
		case s.Left == 0:
			fate = "goes down"
		case !s.Majority:
			fate += ", which is no majority"
		}
		if s.Recovers > s.Left {
			say(w, "  service %s %s, and recovers to %d of %d", s.Name, fate, s.Recovers, s.Wanted)
		} else {
			say(w, "  service %s %s, and nothing is replaced", s.Name, fate)
		}
		for _, note := range s.Notes {
			say(w, "    %s", note)
		}
	}
	return nil
}
