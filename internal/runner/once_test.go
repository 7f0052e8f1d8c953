package runner_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/lab/podman"
	"drover/internal/lease"
	"drover/internal/runner"
	"drover/internal/runner/guard"
)

// once is an attempt that notes its start and its guard, and then runs a script.
func (n *node) once(timeout time.Duration, text string) runner.Wanted {
	w := n.app("user: root", "exclusive: true", script("echo ${RUN} >>$DIR/starts; "+text))
	w.Fence, w.Lease = 1, lease.Grant(guard.Now(), time.Hour)
	w.Once = &guard.Once{Timeout: timeout, Variables: map[string]string{"RUN": "7"}}
	return w
}

func (n *node) outcome(w runner.Wanted) (outcome *guard.Outcome) {
	n.t.Helper()
	labtest.Eventually(n.t, "the outcome", func() bool {
		outcome = n.replica(w).Outcome
		return outcome != nil
	})
	return outcome
}

func TestOnceNeverStartsAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script, reason string
		timeout        time.Duration
		unknown        bool
	}{
		"exit":         {script: "exit 3", reason: "exited with status 3", timeout: time.Hour},
		"timeout":      {script: "trap 'exit 0' TERM; sleep 600 & wait", reason: "reached its timeout of 5s", timeout: 5 * time.Second},
		"killed guard": {script: "kill -KILL $PPID; sleep 600", reason: "before it was seen to end", timeout: time.Hour, unknown: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			w := n.once(c.timeout, "echo $PPID >$DIR/guard; "+c.script)
			n.set(w)
			first := n.outcome(w)
			if !strings.Contains(first.Reason, c.reason) || first.Unknown != c.unknown || (first.Status != nil) != (name == "exit") {
				t.Errorf("the outcome is %+v", first)
			}
			n.stop()
			if !c.unknown { // as at a reboot
				must(t, syscall.Kill(n.number("guard"), syscall.SIGKILL))
			}
			n.start()
			n.set(w)
			if again := n.outcome(w); again.Reason != first.Reason {
				t.Errorf("the outcome was %+v, and is %+v", first, again)
			}
			if starts, err := os.ReadFile(n.dir + "/starts"); string(starts) != "7\n" {
				t.Errorf("its starts are %q (%v)", starts, err)
			}
		})
	}
}

func (n *node) number(file string) int {
	n.t.Helper()
	text, err := os.ReadFile(n.dir + "/" + file)
	must(n.t, err)
	number, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(n.t, err)
	return number
}

func TestOnceInAContainer(t *testing.T) {
	needRoot(t)
	n := newNode(t)
	engine := podman.Start(t, nil, registry)
	engine.Import(image)
	t.Setenv("DOCKER_HOST", engine.Host())
	exits, absent := n.once(time.Hour, ""), n.once(time.Hour, "")
	exits.Workload = n.app("image: "+image, "exclusive: true", script("exit $DROVER_RUN")).Workload
	absent.Index, absent.Workload = 1, n.app("image: "+registry+"/absent:1", "exclusive: true").Workload
	n.set(exits, absent)
	if got := n.outcome(exits); got.Status == nil || *got.Status != 7 || got.Unstarted {
		t.Errorf("the outcome is %+v", got)
	}
	if got := n.outcome(absent); !got.Unstarted || !strings.Contains(got.Reason, "pulling") {
		t.Errorf("the outcome without an image is %+v", got)
	}
}

func TestAnAttemptThatGetsNoGuardIsOver(t *testing.T) {
	t.Parallel()
	for _, reason := range []string{"--no-exec", "its guard"} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.stop()
			n.jobs, n.noExec = true, reason == "--no-exec"
			n.start()
			blocker := n.dir + "/data/job-runs" // no folder can be made, as on a full disk
			must(t, os.Symlink("missing/folder", blocker))
			w := n.once(time.Hour, "")
			n.set(w)
			if got := n.outcome(w); !got.Unstarted || !strings.Contains(got.Reason, reason) {
				t.Fatalf("the outcome is %+v", got)
			}
			must(t, os.Remove(blocker))
			time.Sleep(2500 * time.Millisecond) // two more tries at a guard
			if _, err := os.Stat(n.dir + "/starts"); err == nil || !n.outcome(w).Unstarted {
				t.Error("it has started after all, and so beside the node that it was passed to")
			}
		})
	}
}

func TestAnOutcomeIsOneShortLine(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.once(time.Hour, `printf 'the \033[2Jcause %09000d\n' 0; sleep 1; exit 1`)
	n.set(w)
	if got := n.outcome(w).Reason; len(got) > 500 || strings.Contains(got, "\033") || !strings.Contains(got, "cause") {
		t.Errorf("the reason has %d bytes: %.80q", len(got), got)
	}
}
