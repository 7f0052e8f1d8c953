// Command import measures how many of a corpus's HAProxy and keepalived files
// drover imports with nothing unsupported. docs/guides/migration.md has the method.
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"drover/bench/internal/harness"
	"drover/internal/lab"
)

// target is the share, in percent, of the accepted files that must import.
const target = 90

var corpus = flag.String("corpus", cmp.Or(os.Getenv("DROVER_CORPUS"), "../shared/corpus"), "the folder that holds haproxy/, keepalived/ and reference/")

// program is one whose files are measured.
type program struct {
	name, reference string
	// accepts asks the real program, and returns its first complaint.
	accepts func(ctx context.Context, host *lab.Host, path string) (complaint string, err error)
}

func main() {
	flag.Parse()
	harness.Main(run)
}

func run(ctx context.Context, env harness.Env) error {
	root, err := filepath.Abs(*corpus)
	if err != nil {
		return err
	}
	network, err := lab.New(env.Dir)
	if err != nil {
		return err
	}
	defer network.Close()
	var misses []error
	for _, p := range []program{{"haproxy", "haproxy.cfg", askHAProxy}, {"keepalived", "keepalived.conf", askKeepalived}} {
		misses = append(misses, p.measure(ctx, env, network, root))
	}
	return errors.Join(misses...)
}

func (p program) measure(ctx context.Context, env harness.Env, network *lab.Lab, root string) error {
	paths, _ := filepath.Glob(filepath.Join(root, p.name, "*", "*")) // a bad pattern finds none
	references, _ := filepath.Glob(filepath.Join(root, "reference", "*", p.reference))
	if paths = append(paths, references...); len(paths) == 0 {
		return fmt.Errorf("%s has no files of %s", root, p.name)
	}
	if _, err := exec.LookPath(p.name); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "file\tdrover\t%s\n", p.name)
	var accepted, acceptedAndImported, imported int
	for i, path := range paths {
		host, err := network.AddHost(fmt.Sprint(p.name, i))
		if err != nil {
			return err
		}
		complaint, err := p.accepts(ctx, host, path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		problem, err := try(ctx, env, host.Dir(), path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if problem == "" {
			imported++
		}
		if complaint == "" {
			accepted++
			if problem == "" {
				acceptedAndImported++
			}
		}
		short := func(text string) string { return strings.ReplaceAll(text, path, "FILE") }
		fmt.Fprintf(table, "%s\t%.80s\t%.80s\n", filepath.Base(filepath.Dir(path)), cmp.Or(short(problem), "ok"), cmp.Or(short(complaint), "ok"))
	}
	fmt.Fprintf(table, "\n%s: %d of the %d files that it accepts, and %d of all %d, import with nothing unsupported and pass the check\n\n",
		p.name, acceptedAndImported, accepted, imported, len(paths))
	if err := table.Flush(); err != nil {
		return err
	}
	if accepted == 0 || 100*acceptedAndImported < target*accepted {
		return fmt.Errorf("%s: below %d%%", p.name, target)
	}
	return nil
}

// try imports a file and checks the result. It returns what is wrong, and fails
// if drover ends in any other way than with the status 0 or 1.
func try(ctx context.Context, env harness.Env, dir, path string) (problem string, err error) {
	path, err = withCertificates(path, dir)
	if err != nil {
		return "", err
	}
	config := filepath.Join(dir, "drover.yaml")
	if err := os.WriteFile(filepath.Join(dir, "secret"), bytes.Repeat([]byte("s"), 32), 0o600); err != nil {
		return "", err
	}
	for _, args := range [][]string{{"import", path}, {"check", config}} {
		var report strings.Builder
		cmd := exec.CommandContext(ctx, env.Drover, args...)
		cmd.Stderr = &report
		out, err := cmd.Output()
		switch {
		case err != nil && cmd.ProcessState.ExitCode() == 1:
			return args[0] + ": " + firstLine(report.String(), "unsupported: ", "error: "), nil
		case err != nil:
			return "", fmt.Errorf("drover %s: %w\n%s", args[0], err, &report)
		case args[0] == "import":
			if err := os.WriteFile(config, out, 0o600); err != nil {
				return "", err
			}
		}
	}
	return "", nil
}

// firstLine returns the first line that has one of the marks, or else the first.
func firstLine(text string, marks ...string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for _, line := range lines {
		for _, mark := range marks {
			if _, rest, found := strings.Cut(line, mark); found {
				return rest
			}
		}
	}
	return lines[0]
}
