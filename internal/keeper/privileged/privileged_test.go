package privileged

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/health"
	"drover/internal/lab/labtest"
	"drover/internal/worker/protocol"
)

// start runs the process in this one. stop closes its line, and waits for its end.
func start(t *testing.T) (line protocol.Line, stop func()) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	line, own, ended := protocol.NewLine(pair[0]), protocol.NewLine(pair[1]), make(chan struct{})
	go func() {
		defer close(ended)
		defer own.Close()
		if err := serve(context.Background(), own); err != nil {
			t.Error(err)
		}
	}()
	stop = func() {
		line.Close()
		<-ended
	}
	t.Cleanup(stop)
	return line, stop
}

func script(text string, timeout time.Duration) protocol.Execution {
	return protocol.Execution{Command: []string{"/bin/sh", "-c", text}, Timeout: timeout, Backend: netip.MustParseAddrPort("127.0.0.1:1")}
}

func TestACommandsEndIsTheChecksResult(t *testing.T) {
	line, _ := start(t)
	for _, c := range []struct {
		run  protocol.Execution
		want health.Result
	}{
		{script("true", time.Minute), health.Result{State: health.Up}},
		{script("echo $DROVER_BACKEND_IP $DROVER_BACKEND_PORT; exit 3", time.Minute), health.Result{State: health.NotReady, Reason: "exit status 3: 127.0.0.1 1"}},
		{script("sleep 600", time.Millisecond), health.Result{State: health.NotReady, Reason: "the command did not end within 1ms", Unanswered: true}},
	} {
		if got, err := protocol.Execute.Ask(t.Context(), line, c.run); got != c.want || err != nil {
			t.Errorf("%q gives %+v, %v", c.run.Command, got, err)
		}
	}
}

func TestACommandEndsWithItsAskerAndWithTheProcess(t *testing.T) {
	for _, ending := range []string{"asker", "process"} {
		line, stop := start(t)
		file := filepath.Join(t.TempDir(), "pid")
		ctx, giveUp := context.WithCancel(t.Context())
		failed := make(chan error)
		go func() {
			_, err := protocol.Execute.Ask(ctx, line, script("sleep 600 & echo $! >"+file+"; wait", time.Hour))
			failed <- err
		}()
		var pid []byte
		labtest.Eventually(t, "the command to start", func() bool {
			pid, _ = os.ReadFile(file)
			return strings.HasSuffix(string(pid), "\n")
		})
		if ending == "asker" {
			giveUp()
		} else {
			stop()
		}
		if <-failed == nil {
			t.Errorf("the end of the %s counts against the backend", ending)
		}
		giveUp()
		labtest.Eventually(t, "the command's child to end with the "+ending, func() bool {
			args, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/cmdline")
			return len(args) == 0
		})
	}
}
