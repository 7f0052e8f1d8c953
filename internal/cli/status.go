package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/notice"
	"drover/internal/phrase"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the whole cluster", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "keep it up to date until Ctrl-C; with --json, print one line for each change")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *watch {
			return watchStatus(cmd.Context(), cmd.OutOrStdout(), clientOf(cmd).Status, *asJSON)
		}
		status, err := clientOf(cmd).Status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(cmd.OutOrStdout(), status)
		}
		writeStatus(cmd.OutOrStdout(), status, time.Now())
		return nil
	}
	return onNode(cmd)
}

func writeStatus(w io.Writer, s api.Status, now time.Time) {
	up := 0
	for _, n := range s.Nodes {
		if n.State != api.NodeDown {
			up++
		}
	}
	say(w, "Cluster %s, seen from %s: %d of %d nodes up", s.Cluster, s.Node, up, len(s.Nodes))
	if s.Store.Summary != "" {
		say(w, "Revision %d. Store: %s", s.Revision, s.Store.Summary)
	}
	if s.Kubernetes != nil {
		fmt.Fprintln(w, escape.Printable(kubernetesSummary(s.Kubernetes, now)))
	}
	section := func(rows [][]string, notes []string) {
		if len(rows) > 1 {
			fmt.Fprintln(w)
			writeTable(w, rows)
		}
		writeNotes(w, notes)
	}
	section(nodeRows(s.Nodes), nil)
	section(addressRows(s.Addresses, now))
	section(balancerRows(s.Balancers, now))
	section(serviceRows(s.Services))
	section(jobRows(s.Jobs, now), nil)
	if s.Kubernetes != nil {
		section(kubernetesRows(s.Kubernetes), nil)
		section(drainRows(s.Kubernetes.Drains), nil)
	}
	if len(s.Warnings) > 0 {
		writeWarnings(w, s.Warnings)
	}
}

// maxNotes is how many notes a section has, which keeps the status to one screen.
const maxNotes = 10

func writeNotes(w io.Writer, notes []string) {
	for _, note := range notes[:min(len(notes), maxNotes)] {
		fmt.Fprintln(w, "  "+escape.Printable(note))
	}
	if len(notes) > maxNotes {
		fmt.Fprintf(w, "  and %d more; see --json\n", len(notes)-maxNotes)
	}
}

func nodeRows(nodes []api.Node) [][]string {
	rows := [][]string{{"NODE", "ADDRESS", "STATE", "STORE", "VERSION", "LABELS"}}
	mixed := slices.ContainsFunc(nodes, func(n api.Node) bool { return n.Version != "" && n.Version != nodes[0].Version })
	for _, n := range nodes {
		row := []string{n.Name, "-", string(n.State), "", "", ""}
		if n.Store != api.StoreNone {
			row[3] = string(n.Store)
		}
		if n.Address.IsValid() {
			row[1] = n.Address.String()
		}
		if mixed {
			row[4] = n.Version
		}
		for _, name := range slices.Sorted(maps.Keys(n.Labels)) {
			row[5] += name + "=" + n.Labels[name] + " "
		}
		rows = append(rows, row)
	}
	return rows
}

func addressRows(addresses []api.Address, now time.Time) (rows [][]string, notes []string) {
	rows = [][]string{{"ADDRESS", "IP", "HOLDER", "STANDBYS", "FOR", "WHY"}}
	for _, a := range addresses {
		held := ""
		if !a.Since.IsZero() {
			held = age(now.Sub(a.Since))
		}
		standbys := strings.Join(a.Standbys[:min(len(a.Standbys), 3)], " ")
		if len(a.Standbys) > 3 {
			standbys += fmt.Sprintf(" +%d", len(a.Standbys)-3)
		}
		rows = append(rows, []string{a.Name, phrase.Join(a.IPs, " "), cmp.Or(a.Holder, "none"), cmp.Or(standbys, "none"), held, a.Reason})
		for _, d := range a.Draining {
			notes = append(notes, fmt.Sprintf("%s: %s is draining (connections left: %d)", a.Name, d.Node, d.Connections))
		}
		for _, g := range phrase.Gather(a.Unfit, func(u api.Unfit) (string, string) { return u.Node, u.Reason }) {
			notes = append(notes, fmt.Sprintf("%s: %s not fit: %s", a.Name, g.List(), g.Text))
		}
	}
	return rows, notes
}

func balancerRows(balancers []api.Balancer, now time.Time) (rows [][]string, notes []string) {
	rows = [][]string{{"BALANCER", "LISTEN", "ON", "BACKENDS", "CONNECTIONS"}}
	for _, b := range balancers {
		up, otherRole := 0, 0
		for _, backend := range b.Backends {
			switch backend.State {
			case "up":
				up++
				continue
			case "other-role":
				otherRole++
				continue
			}
			note := fmt.Sprintf("%s: %s is %s", b.Name, backend.Name, backend.State)
			if !backend.Since.IsZero() {
				note += " for " + age(now.Sub(backend.Since))
			}
			if backend.Reason != "" {
				note += ": " + backend.Reason
			}
			notes = append(notes, note)
		}
		backends := fmt.Sprintf("%d of %d up", up, len(b.Backends))
		if otherRole > 0 {
			backends = fmt.Sprintf("%d of %d up, %d in another role", up, len(b.Backends)-otherRole, otherRole)
		}
		rows = append(rows, []string{b.Name, strings.Join(b.Listen, " "), b.Node, backends, strconv.Itoa(b.Connections)})
	}
	return rows, notes
}

// writeWarnings leaves out symptoms, and gives a remedy once, after the last warning of its code.
func writeWarnings(w io.Writer, all notice.Warnings) {
	groups := phrase.Gather(slices.DeleteFunc(slices.Clone(all), api.Warning.Hidden), func(w api.Warning) (string, string) {
		return w.Node, fmt.Sprintf("%s [%s]", strings.ReplaceAll(w.Message, "\n", "; "), w.Code)
	})
	marks := map[notice.Severity]string{notice.SeverityProblem: "PROBLEM ", notice.SeverityNote: "NOTE "}
	fmt.Fprintln(w, "\nWARNINGS")
	shown := groups[:min(len(groups), maxNotes)]
	for i, g := range shown {
		fmt.Fprintln(w, "  "+marks[g.First.Severity]+escape.Printable(strings.TrimPrefix(g.List()+": ", ": ")+g.Text))
		if g.First.Remedy != "" && (i+1 == len(shown) || shown[i+1].First.Code != g.First.Code) {
			fmt.Fprintln(w, "    "+escape.Printable(g.First.Remedy))
		}
	}
	if len(groups) > maxNotes {
		fmt.Fprintf(w, "  and %d more; see --json\n", len(groups)-maxNotes)
	} else if slices.ContainsFunc(all, api.Warning.Hidden) {
		fmt.Fprintln(w, "  and others that follow from these; see --json")
	}
}
