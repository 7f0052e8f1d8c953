package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/notice"
	"drover/internal/phrase"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [HOST...]",
		Short: "Probe the machines and the network, and say what to mend",
		Long: `Probe capabilities, ports, disks, clocks, floating addresses, the container
engine and every path between two nodes, and say what to do about each fault.
It changes nothing, and is safe on a cluster that serves.

Where no node runs, it reads the config and looks from this machine. A HOST is
one more machine to probe, such as a node that cannot join. The exit status is 1
if there is a problem; warnings and notes leave it at 0.`,
	}
	asJSON := jsonFlag(cmd)
	configPath := cmd.Flags().String("config", defaultConfig, "the config `file`, if no node runs here")
	cmd.RunE = func(cmd *cobra.Command, hosts []string) error {
		var diagnosis api.Diagnosis
		_, err := ask(cmd, api.GetProcess, api.None{}) // a frozen keeper shows here
		if errors.Is(err, api.ErrNotRunning) {
			diagnosis, err = diagnoseAlone(cmd.Context(), *configPath, cmd.Flag("data").Value.String(), hosts)
		} else if err == nil {
			diagnosis, err = ask(cmd, api.PostDoctor, api.DoctorRequest{Hosts: hosts})
		}
		if err == nil && *asJSON {
			err = writeJSON(cmd.OutOrStdout(), diagnosis)
		} else if err == nil {
			writeDiagnosis(cmd.OutOrStdout(), diagnosis)
		}
		if err == nil && slices.ContainsFunc(diagnosis.Findings, func(f api.Finding) bool { return f.Severity == notice.SeverityProblem }) {
			return errSilent
		}
		return err
	}
	return onNode(cmd)
}

func writeDiagnosis(w io.Writer, d api.Diagnosis) {
	indented := func(indent int, text string) {
		for line := range strings.Lines(text) {
			fmt.Fprintln(w, strings.Repeat(" ", indent)+escape.Printable(strings.TrimSuffix(line, "\n")))
		}
	}
	indented(0, "Examined: "+strings.Join(d.Examined, ", "))
	if len(d.Probed) > 0 {
		indented(0, "Probed from outside: "+strings.Join(d.Probed, ", "))
	}
	if len(d.Passed) > 0 {
		indented(0, "Passed: "+strings.Join(d.Passed, ", "))
	}
	counts := map[notice.Severity]int{}
	for _, f := range d.Findings {
		counts[f.Severity]++
		where := ""
		if len(f.Nodes) > 0 {
			where = " on " + strings.Join(f.Nodes, ", ")
		}
		fmt.Fprintln(w)
		say(w, "%s%s [%s]", strings.ToUpper(string(f.Severity)), where, f.Code)
		indented(2, f.Message)
		indented(2, f.Advice)
		for _, c := range f.Commands {
			indented(4, fmt.Sprintf("%-10s %s", c.Tool+":", c.Command))
		}
	}
	fmt.Fprintf(w, "\n%s, %s.\n", phrase.Count(counts[notice.SeverityProblem], "problem"), phrase.Count(counts[notice.SeverityWarning], "warning"))
}
