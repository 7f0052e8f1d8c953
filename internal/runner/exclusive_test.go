package runner_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/runner"
)

// stubborn ignores SIGTERM, and has a child that keeps rewriting a file with its
// fencing number.
func stubborn(file string) string {
	return script(`trap "" TERM; while :; do echo ${FENCE} >>` + file + `; busybox usleep 50000; done & wait`)
}

// endedBy holds that the replica's last sign of life came before the deadline.
func endedBy(t *testing.T, file string, deadline time.Time) {
	t.Helper()
	time.Sleep(time.Until(deadline) + 500*time.Millisecond)
	info, err := os.Stat(file)
	must(t, err)
	if late := info.ModTime().Sub(deadline); late > 0 {
		t.Errorf("it still ran %s after its lease", late)
	}
}

func TestAnExclusiveReplicaEndsBeforeItsLease(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"without its keeper": 0, "with a frozen guard too": syscall.SIGSTOP, "with a killed guard too": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			w := n.app(stubborn("$DIR/beat"), "exclusive: true", "stop_timeout: 1h")
			w.Fence = 7
			n.set(w)
			n.await(w, runner.Waiting, "no lease")
			deadline := n.lease(w, runner.Ready)
			n.stop()
			n.signalGuard(sig)
			endedBy(t, n.dir+"/beat", deadline)

			n.start()
			n.Set(n.Remembered())
			n.await(w, runner.Waiting, "no lease")
			n.lease(w, runner.Ready)
		})
	}
}

func TestANewFenceIsANewRun(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(stubborn("$DIR/beat"), "exclusive: true", "stop_timeout: 1h")
	w.Fence = 1
	n.lease(w, runner.Ready)
	w.Fence = 2 // whose lease must not keep the first run alive
	n.lease(w, runner.Ready)
	labtest.Eventually(t, "the second run to write", func() bool {
		beats, _ := os.ReadFile(n.dir + "/beat")
		if strings.Contains(string(beats), "2\n1") {
			t.Fatal("the two runs overlap")
		}
		return strings.HasSuffix(string(beats), "2\n2\n")
	})
}

func TestTheNodeAgentsWatchdogOutlivesIt(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	const agent = `setsid sh -c 'env -i sleep 60 >&- 2>&- & echo $! >>$DIR/pids'; echo $$ >>$DIR/pids; exec sleep 60`
	n.set(wanted(n.config("services: {kubelet: {user: root, command: [sh, -c, " + strconv.Quote(agent) + ", kube-node]}}")))
	pids := n.pids(2)
	must(t, syscall.Kill(pids[1], syscall.SIGKILL))
	second := n.pids(4)[2]
	n.set()
	n.awaitNone()
	for _, watchdog := range []int{pids[0], second} {
		if !alive(watchdog) {
			t.Fatal("a watchdog has ended with its agent")
		}
		must(t, syscall.Kill(watchdog, syscall.SIGKILL))
	}
}
