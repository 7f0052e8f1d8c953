package health

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
)

func shell(script string) []string { return []string{"/bin/sh", "-c", script} }

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestRunCommand(t *testing.T) {
	output, err := RunCommand(t.Context(), shell(`echo "$WORD"; echo err >&2; exit 3`), []string{"WORD=$(id); x"})
	if output != "$(id); x\nerr" || err == nil || err.Error() != "exit status 3" {
		t.Errorf("got %q, %v", output, err)
	}
	if output, err = RunCommand(t.Context(), shell("head -c 5000000 /dev/zero"), nil); len(output) != maxOutput || err != nil {
		t.Errorf("a flood gave %d bytes, %v", len(output), err)
	}
	for _, argv := range [][]string{nil, {"/no/such/program"}} {
		if _, err := RunCommand(t.Context(), argv, nil); err == nil {
			t.Errorf("%q ran", argv)
		}
	}
}

func TestStubbornTreeIsKilled(t *testing.T) {
	labtest.Need(t, "setsid", "timeout")
	list := filepath.Join(t.TempDir(), "pids")
	// A child, an orphan, a child in its own session, an orphan in its own group.
	script := `trap "" TERM
		sleep 60 & echo $! >>"$LIST"
		(sleep 60 & echo $! >>"$LIST")
		setsid sleep 60 & echo $! >>"$LIST"
		(timeout 60 sleep 60 & echo $! >>"$LIST")
		echo $$ >>"$LIST"; wait`
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := RunCommand(ctx, shell(script), []string{"LIST=" + list})
		ended <- err
	}()
	var pids []string
	labtest.Eventually(t, "the tree grows", func() bool {
		data, _ := os.ReadFile(list)
		pids = strings.Fields(string(data))
		return len(pids) == 5
	})
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for _, pid := range pids {
		labtest.Eventually(t, "process "+pid+" dies", func() bool { return !alive(pid) })
	}
}

func TestOnlyAHookMayLeaveAChild(t *testing.T) {
	for _, fate := range []leftovers{keepLeftovers, killLeftovers} {
		gate := filepath.Join(t.TempDir(), "gate")
		script := `(for i in $(seq 600); do [ -e "$GATE" ] && exit; sleep 0.1; done) & echo $!`
		pid, err := runCommand(t.Context(), shell(script), []string{"GATE=" + gate}, nil, fate)
		if err != nil || pid == "" {
			t.Fatalf("got %q, %v", pid, err)
		}
		if fate == keepLeftovers {
			labtest.Consistently(t, 100*time.Millisecond, "the child lives", func() bool { return alive(pid) })
			if err := os.WriteFile(gate, nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		labtest.Eventually(t, "the child ends", func() bool { return !alive(pid) })
	}
}

func TestCommandCheck(t *testing.T) {
	check := quick(config.CheckCommand)
	check.Interval = time.Hour
	check.Command = shell("true")
	expect(t, watch(t, check, netip.AddrPort{})(), Up, "")

	check.Command = shell(`printf 'no\n\033%s' "$DROVER_BACKEND_IP $DROVER_BACKEND_PORT"; exit 1`)
	expect(t, watch(t, check, netip.MustParseAddrPort("127.0.0.1:80"))(), NotReady, "exit status 1: no 127.0.0.1 80")

	check.Command, check.Timeout = shell(`trap "" TERM; sleep 60`), 50*time.Millisecond
	expect(t, watch(t, check, netip.AddrPort{})(), NotReady, "did not end within 50ms")
}
