package fleet

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"drover/internal/config"
	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

// The script that stands in for systemd runs in a real shell.
func TestScriptRunsTheStepsInOrder(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	envFile := filepath.Join(t.TempDir(), "env")
	must(os.WriteFile(envFile, []byte("WORDS='a *'\n"), 0o600))
	f, err := source.New("job@.service", []byte(`[Service]
EnvironmentFile=`+envFile+`
EnvironmentFile=-/nowhere
ExecStartPre=-/bin/false ; /usr/bin/printf <%%s> $WORDS "${WORDS}" %i "it's; $${INDEX} $(date)"
ExecStart=/bin/sleep 600
ExecStartPost=/bin/echo " started"
ExecStop=/bin/echo stop
ExecStopPost=/bin/echo stopped`))
	must(err)
	imp := &draft.Import{Config: draft.NewConfig(), Report: &report.Report{}}
	must(Convert(imp, []*source.File{f}))
	script := config.Expand(imp.Config.Services[0].Keys.Get("command").Items()[2].Value(), map[string]string{"INDEX": "7"})

	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", script)
	cmd.Env = []string{"DROVER_INDEX=7"}
	pipe, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	out := bufio.NewReader(pipe)
	got, err := out.ReadString('\n')
	must(err)
	must(cmd.Process.Signal(syscall.SIGTERM))
	rest, err := io.ReadAll(out) // until the main command has ended too
	must(err)
	_ = cmd.Wait() // its status is that of the signal
	if got, want := got+string(rest), "<a><*><a *><7><it's; ${INDEX} $(date)> started\nstop\nstopped\n"; got != want {
		t.Errorf("got %q, want %q from\n%s", got, want, script)
	}
}
