package runner_test

import (
	"os"
	"syscall"
	"testing"

	"drover/internal/runner"
)

func TestARestartWaitsForDataThatHasVanished(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app("data: true", script("exec sleep 600"))
	n.set(w)
	pid := n.await(w, runner.Ready).PID
	must(t, os.Rename(n.dir+"/data/replica-data/app/0", n.dir+"/moved"))
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	n.awaitLog("its data folder is gone")
	n.await(w, runner.Ready)
}
