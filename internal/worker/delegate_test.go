package worker

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"drover/internal/health"
	"drover/internal/lab/labtest"
	"drover/internal/worker/protocol"
)

func (k *keeper) answer(handlers protocol.Handlers) {
	go func() { _ = k.line.Serve(handlers) }() // until the test ends
}

func TestTheKeeperRunsCommandsAndItsFailuresCostNoBackend(t *testing.T) {
	k, h := newKeeper(t), protocol.Handlers{}
	backend := k.backend("a")
	var (
		verdict atomic.Pointer[health.Result] // nil: it fails
		asked   atomic.Int32
	)
	protocol.RunCheck.Handle(h, func(run protocol.CheckRun) (health.Result, error) {
		if run.Backend != backend || run.Command != protocol.CommandDigest([]string{"/nonexistent/check"}) {
			t.Errorf("it asks for %+v", run)
		}
		result := verdict.Load()
		if result == nil {
			asked.Add(1)
			return health.Result{}, errors.New("no process starts")
		}
		return *result, nil
	})
	verdict.Store(&health.Result{State: health.Up})
	k.answer(h)
	k.must(k.configure(fmt.Sprintf(
		"balancers: {web: {listen: '$FRONT', backends: ['%s'], check: {command: [/nonexistent/check], interval: 100ms, timeout: 100ms, fall: 1}}}", backend)))
	labtest.Eventually(t, "the backend to pass", func() bool { return k.reaches("a") })

	verdict.Store(nil)
	labtest.Eventually(t, "failures for longer than the check's timeout", func() bool { return asked.Load() >= 4 })
	if !k.reaches("a") {
		t.Error("the keeper's failure counts against the backend")
	}
	verdict.Store(&health.Result{State: health.NotReady, Reason: "no"})
	labtest.Eventually(t, "the backend to fail", func() bool { return !k.reaches("a") })
}

func TestAKeptFileFollowsTheKeeperAndOutlastsItsSilence(t *testing.T) {
	keeperEnd, workerEnd := linePair(t)
	h, contents := protocol.Handlers{}, make(chan string, 1)
	protocol.ReadFile.Handle(h, func(protocol.FileVersion) ([]byte, error) { return []byte(<-contents), nil })
	go func() { _ = keeperEnd.Serve(h) }() // until the test ends
	defer keeperEnd.Close()
	defer workerEnd.Close()
	defer close(contents)
	file := &keptFile{keeper: workerEnd, path: "/token", data: []byte("bundled")}

	contents <- "first"
	labtest.Eventually(t, "the keeper's content", func() bool { return string(file.read()) == "first" })
	labtest.Eventually(t, "a request that gets no answer", func() bool {
		if got := string(file.read()); got != "first" {
			t.Errorf("meanwhile it is %q", got)
		}
		file.mu.Lock()
		defer file.mu.Unlock()
		return file.pending
	})
	contents <- "renewed"
	labtest.Eventually(t, "the late answer", func() bool { return string(file.read()) == "renewed" })
}
