package e2e

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

const nobody = 65534

// A demoRun is `drover demo` with no other program at hand, and with its own
// copy of the binary and its own folder for temporary files.
type demoRun struct {
	*exec.Cmd
	t            *testing.T
	binary, temp string
}

func newDemo(t *testing.T, args ...string) *demoRun {
	// Not parallel: the demo has the default timing, and fails on a needless move.
	if !lab.Isolated() {
		labtest.Unavailable(t, "the demo needs namespaces")
	}
	dir, err := os.MkdirTemp("/tmp", "demo") // where any user can reach it
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	d := &demoRun{t: t, binary: filepath.Join(dir, "drover"), temp: filepath.Join(dir, "tmp")}
	must(t, os.Chmod(dir, 0o755))
	must(t, exec.Command("install", binary(), d.binary).Run())
	must(t, exec.Command("install", "-d", "-m", "1777", d.temp).Run())

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	d.Cmd = exec.CommandContext(ctx, d.binary, append([]string{"demo"}, args...)...)
	d.Dir, d.Env = dir, []string{"PATH=/nonexistent", "TMPDIR=" + d.temp}
	return d
}

func (d *demoRun) dropRoot() {
	asNobody := &syscall.Credential{Uid: nobody, Gid: nobody}
	trial := exec.Command("unshare", "--map-root-user", "--net", "--mount", "true")
	trial.SysProcAttr = &syscall.SysProcAttr{Credential: asNobody}
	if err := trial.Run(); err != nil {
		d.t.Skipf("SKIPPED: an unprivileged user cannot make namespaces here: %v", err)
	}
	d.SysProcAttr = &syscall.SysProcAttr{Credential: asNobody}
}

// interruptAt sends SIGINT when a line of output has the text, and waits for the end.
func (d *demoRun) interruptAt(text string, before func(output string)) error {
	stdout, err := d.StdoutPipe()
	must(d.t, err)
	d.Stderr = d.Stdout
	must(d.t, d.Start())
	var output strings.Builder
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		output.WriteString(lines.Text() + "\n")
		if before != nil && strings.Contains(lines.Text(), text) {
			before(output.String())
			before = nil
			must(d.t, d.Process.Signal(os.Interrupt))
		}
	}
	if before != nil {
		d.t.Errorf("the demo never said %q:\n%s", text, &output)
	}
	return d.Wait()
}

func (d *demoRun) wantNothingLeft() {
	d.t.Helper()
	if left, err := os.ReadDir(d.temp); err != nil || len(left) > 0 {
		d.t.Errorf("files left behind: %v (error: %v)", left, err)
	}
	programs, _ := filepath.Glob("/proc/[0-9]*/exe") // the pattern is valid
	for _, program := range programs {
		if target, _ := os.Readlink(program); target == d.binary {
			d.t.Errorf("process left behind: %s", filepath.Dir(program))
		}
	}
}

func TestDemoShowsAFailoverWithoutRoot(t *testing.T) {
	d := newDemo(t)
	d.dropRoot()

	out, err := d.CombinedOutput()
	story := regexp.MustCompile(`(?s)(n\d) holds .*Cut the power of (n\d).*(n\d) took over.*: (\d+) ms.*(n\d) is back`).FindStringSubmatch(string(out))
	if err != nil || story == nil {
		t.Fatalf("ended with %v:\n%s", err, out)
	}
	holder, cut, successor, back := story[1], story[2], story[3], story[5]
	if outage, _ := strconv.Atoi(story[4]); cut != holder || back != holder || successor == holder || outage == 0 {
		t.Errorf("the story does not hold together:\n%s", out)
	}
	d.wantNothingLeft()
}

func TestDemoStaysUntilInterrupted(t *testing.T) {
	d := newDemo(t, "--stay")
	must(t, d.interruptAt("the client is served through", func(output string) {
		status := exec.Command(d.binary, "status")
		status.Env = regexp.MustCompile(`DROVER_DATA=\S+`).FindAllString(output, 1)
		if out, err := status.CombinedOutput(); err != nil || !strings.Contains(string(out), "front") {
			t.Errorf("the command that the demo suggests: %v\n%s", err, out)
		}
		told := regexp.MustCompile(`http://(127\.0\.0\.1:\d+)\n.* password (\S+)`).FindStringSubmatch(output)
		if told == nil {
			t.Errorf("the demo names no dashboard:\n%s", output)
			return
		}
		login := exec.Command(d.binary, "login", "http://"+told[1], "--user", "admin")
		login.Env, login.Stdin = []string{"HOME=" + t.TempDir()}, strings.NewReader(told[2])
		if out, err := login.CombinedOutput(); err != nil {
			t.Errorf("the login that the demo suggests: %v\n%s", err, out)
		}
	}))
	d.wantNothingLeft()
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	d := newDemo(t)
	if err := d.interruptAt("A client opens", func(string) {}); err == nil {
		t.Error("an interrupted demo reported success")
	}
	d.wantNothingLeft()
}

func TestDemoExplainsThatItNeedsNamespaces(t *testing.T) {
	d := newDemo(t)
	// The limit holds only inside the user namespace that unshare makes.
	cmd := exec.Command("unshare", "--map-root-user", "sh", "-c", `echo 0 >/proc/sys/user/max_net_namespaces && exec "$0" demo`, d.binary)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + d.temp}
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), "namespaces") || !strings.Contains(string(out), "sudo") {
		t.Errorf("%s:\n%s", cmd.ProcessState, out)
	}
	d.wantNothingLeft()
}

func TestDemoRunsItsServiceWithoutRoot(t *testing.T) {
	d := newDemo(t, "--stay")
	d.dropRoot()
	must(t, d.interruptAt("the client is served through", func(output string) {
		labtest.Eventually(t, "the demo's service", func() bool {
			status := exec.Command(d.binary, "status")
			status.Env = regexp.MustCompile(`DROVER_DATA=\S+`).FindAllString(output, 1)
			out, _ := status.CombinedOutput()
			return regexp.MustCompile(`shop +4 of 4`).Match(out)
		})
	}))
	d.wantNothingLeft()
}
