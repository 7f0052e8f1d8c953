package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/disk"
)

var herd = api.Status{
	Cluster: "lab", Node: "n1",
	Nodes:     []api.Node{{Name: "n1", Labels: map[string]string{"zone": "a", "odd": "$(reboot)"}}, {Name: "n2"}},
	Addresses: []api.Address{{Name: "api", Holder: "n1", Since: time.Unix(1e9, 0)}},
	Balancers: []api.Balancer{{Name: "web", Backends: []api.Backend{{Name: "w1"}}}, {Name: "db", Backends: []api.Backend{{Name: "d1"}}}},
	Services:  []api.Service{{Name: "search", Replicas: []api.Replica{{Index: 0}, {Index: 1}}}},
}

func TestCompletionOffersLiveNames(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DROVER_DATA", dir)
	listener, err := disk.Listen(filepath.Join(dir, api.SocketName))
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	api.GetStatus.Serve(mux, func(context.Context, api.None) (api.Status, error) { return herd, nil })
	api.GetRevisions.Serve(mux, func(context.Context, api.None) ([]api.Revision, error) { return []api.Revision{{Number: 7}}, nil })
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	for line, want := range map[string]string{
		"move ": "api :4", "move api ": "n1 n2 :4", "move api n1 ": ":4", "drain n2": "n2 :4",
		"whatif ": "n1 n2 zone=a :4", "logs ": "search :4", "scale search ": ":4", "abandon ": "search-0 search-1 :4",
		"backend drain ": "d1 db w1 web :4", "backend drain db ": "d1 :4", "rollback ": "7 :4",
		"apply ": ":0", "init ": ":16",
	} {
		out, _ := runOffline(t, 0, strings.Split("__complete "+line, " ")...)
		if got := strings.Join(strings.Fields(out), " "); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
	server.Close()
	if out, _ := runOffline(t, 0, "__complete", "drain", ""); out != ":4\n" {
		t.Errorf("with no node it offers %q", out)
	}
}

func TestManPageHasEveryCommandAndFlag(t *testing.T) {
	page, _ := runOffline(t, 0, "man")
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		if has := strings.Contains(page, ".SS "+roff(cmd.CommandPath())); cmd.HasParent() && has != cmd.IsAvailableCommand() {
			t.Errorf("%s is in the man page: %v", cmd.CommandPath(), has)
		}
	})
	if want := "\\fB\\-\\-config\\fR \\fIfile\\fR\nthe config file (default: /etc/drover/drover.yaml)\n"; !strings.Contains(page, want) {
		t.Errorf("no %q in:\n%s", want, page)
	}
	if got, want := roff(".so a\\b\n'x\n.y"), "\\&.so a\\eb\n\\(aqx\n\\&.y"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryLongCommandExists(t *testing.T) {
	for path := range longCommands {
		if cmd, _, err := newRootCommand().Find(strings.Fields(path)); err != nil || cmd.CommandPath() != "drover "+path || cmd.RunE == nil {
			t.Errorf("there is no command %q: %v", path, err)
		}
	}
}

func TestProgressGivesWayOnATerminal(t *testing.T) {
	var screen strings.Builder
	start := time.Now()
	p := &progress{stderr: &screen, columns: 20, text: "waiting", began: start}
	ctx := context.WithValue(t.Context(), progressKey{}, p)
	p.draw(start.Add(progressAfter / 2))
	p.draw(start.Add(time.Second))
	fmt.Fprint(aroundProgress{p, &screen}, "Go on? ")
	p.draw(start.Add(2 * time.Second))
	fmt.Fprintln(aroundProgress{p, &screen})
	reportProgress(ctx, "\x1b and a line that is too long")
	p.draw(start.Add(3 * time.Second))
	p.erase()
	if want := "\r| waiting (1s)\x1b[K\r\x1b[KGo on? \n\r| \\x1b and a line >\x1b[K\r\x1b[K"; screen.String() != want {
		t.Errorf("got %q, want %q", &screen, want)
	}
}

func TestProgressInALogIsPlainAndRare(t *testing.T) {
	var log strings.Builder
	start := time.Now()
	p := &progress{stderr: &log, text: "waiting", began: start, logged: start}
	for seconds := range 25 {
		p.draw(start.Add(time.Duration(seconds) * time.Second))
	}
	p.erase()
	if log.String() != "waiting (10s)\nwaiting (20s)\n" {
		t.Errorf("got %q", &log)
	}
}

func TestWatchPrintsOnlyChanges(t *testing.T) {
	moved := herd
	moved.Addresses = []api.Address{{Name: "api", Holder: "n2"}}
	for asJSON, mark := range map[bool]string{false: "--- ", true: "\n"} {
		var out strings.Builder
		view, now := &watcher{w: &out, asJSON: asJSON}, time.Unix(1e9, 0)
		for _, answer := range []struct {
			status api.Status
			err    error
		}{{status: herd}, {status: herd}, {err: errors.New("gone")}, {err: errors.New("gone")}, {status: moved}, {status: moved}} {
			now = now.Add(time.Second) // which changes the ages
			if err := view.show(answer.status, answer.err, now); err != nil {
				t.Fatal(err)
			}
		}
		if strings.Count(out.String(), mark) != 3 || !strings.Contains(out.String(), "gone") {
			t.Errorf("want three reports, got:\n%s", &out)
		}
	}
}

func TestWatchFitsTheScreen(t *testing.T) {
	if got, want := screen("a very long line\nb\nc\nd\ne\n", 20, 4, false), "\x1b[Ha very long line\x1b[K\nb\x1b[K\nand 3 more lines\x1b[K\n\x1b[J"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWatchFailsWithNoNode(t *testing.T) {
	if _, stderr := runOffline(t, 1, "status", "--watch", "--data", t.TempDir()); !strings.Contains(stderr, "no drover is running") {
		t.Errorf("it says %q", stderr)
	}
}
