package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"drover/docs"
	"drover/internal/config"
	"drover/internal/version"
)

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print a JSON Schema of the config, for editors",
		Long: `Print a JSON Schema of the config, with which an editor completes and explains
keys. "drover check" remains the judge: it also knows which keys go together.`,
		Example: `  drover schema > drover.schema.json
  sed -i '1i # yaml-language-server: $schema=drover.schema.json' drover.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return writeJSON(cmd.OutOrStdout(), config.NewSchema(docs.Configuration))
		},
	}
}

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man", Short: "Print the man page", Example: "  drover man | man -l -", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			date := time.Now()
			if seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
				date = time.Unix(seconds, 0)
			}
			_, err := io.WriteString(cmd.OutOrStdout(), manPage(cmd.Root(), date))
			return err
		},
	}
}

// roff keeps text from being read as requests or escapes.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`).Replace(strings.Trim(text, "\n"))
	return strings.ReplaceAll("\n"+text, "\n.", "\n\\&.")[1:]
}

func manPage(root *cobra.Command, date time.Time) string {
	var page strings.Builder
	fmt.Fprintf(&page, `.TH DROVER 1 %s "drover %s"
.SH NAME
drover \- %s
.SH SYNOPSIS
.B drover
.I command
.RI [ arguments ]
.RI [ flags ]
.SH DESCRIPTION
One binary and one identical config file turn a few Linux machines into a cluster
with floating addresses, a load balancer, DNS, a scheduler and an etcd.
Each machine runs
.BR "drover run" .
The other commands work from any node, for the whole cluster.
.SH COMMANDS
`, date.UTC().Format(time.DateOnly), roff(version.String()), roff(strings.ToLower(root.Short[:1])+root.Short[1:]))
	eachCommand(root, func(cmd *cobra.Command) {
		if cmd != root && cmd.IsAvailableCommand() && !cmd.HasSubCommands() && cmd.Parent().Name() != "completion" {
			writeManEntry(&page, cmd)
		}
	})
	page.WriteString(`.SS drover completion bash|zsh|fish
Print the script with which a shell completes commands, flags and the names in the running cluster.
.SH EXIT STATUS
0 for success, 1 for failure and 2 for wrong usage.
.SH FILES
.TP
.I ` + defaultConfig + `
The config, which is the same on every node.
.TP
.I ` + defaultData + `
All that a node writes, and its control socket.
.TP
.I /etc/default/drover
More flags for the systemd unit.
.TP
.I /usr/share/doc/drover
The manual, and examples.
`)
	return page.String()
}

func writeManEntry(page *strings.Builder, cmd *cobra.Command) {
	fmt.Fprintf(page, ".SS %s\n", roff(cmd.Parent().CommandPath()+" "+cmd.Use))
	verbatim := func(text string) { fmt.Fprintf(page, ".PP\n.nf\n%s\n.fi\n", roff(text)) }
	for i, paragraph := range strings.Split(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		switch {
		case strings.Contains("\n"+paragraph, "\n "):
			verbatim(paragraph)
		case i > 0:
			fmt.Fprintln(page, ".PP\n"+roff(paragraph))
		default:
			fmt.Fprintln(page, roff(paragraph))
		}
	}
	cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := "--" + f.Name
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if fallback := strings.Trim(f.DefValue, "[]"); fallback != "" && fallback != "false" && fallback != "0" && fallback != "0s" {
			usage += " (default: " + fallback + ")"
		}
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(name), roff(value), roff(usage))
	})
	if cmd.Example != "" {
		verbatim(cmd.Example)
	}
}
