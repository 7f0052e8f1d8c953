package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
)

func TestAGuardOfThePreviousReleaseIsRevivedAndStopped(t *testing.T) {
	const service = `services: {web: {command: [sh, -c, "touch up; exec sleep 600"], check: {command: [test, -e, "${FILES}/up"], interval: 100ms, timeout: 1m}`
	h := stored(t, plan{previous: true, size: 1, config: service + ", user: root}, other: {" + idle + "}}"})
	n := h.nodes[0]
	ready := func(s api.Service) bool { return s.Ready == 1 }
	before := n.awaitService("web", "ready", ready)
	n.awaitService("other", "ready", ready)
	n.upgrade()
	h.awaitStore(1, 0)
	n.cli("apply", h.file(h.render(service+", user: root, restart_after: 1s}, other: {"+idle+"}}")))
	if now := n.awaitService("web", "ready", ready); fresh(before, now) != 0 {
		t.Fatalf("it was %+v, and is %+v", before, now)
	}
	marks, _ := filepath.Glob(filepath.Join(n.drover.DataDir(), "replicas/web.*/files/up"))
	must(t, os.Remove(marks[0]))
	n.awaitService("web", "restarted", func(s api.Service) bool { return ready(s) && fresh(before, s) == 1 })
	says(t, n.cli("events"), "web-0 is restarted, as it has not been ready for 1s")

	says(t, n.cli("stop-replicas", "--label", "zone=a"), "stopped 2 replicas")
	n.awaitService("other", "stopped", func(s api.Service) bool {
		return len(s.Replicas) == 1 && strings.Contains(s.Replicas[0].Reason, "shutdown")
	})
}

func TestAValueFromAFileRollsOutUnseen(t *testing.T) {
	h := stored(t, plan{size: 1})
	n := h.nodes[0]
	file := h.file(h.render(`services: {app: {command: [sh, -c, 'echo "got <$PASSWORD>"; test ${#PASSWORD} = 12 && exec sleep 600'], env: {PASSWORD: {file: password}}}}`))
	password := filepath.Join(filepath.Dir(file), "password")
	must(t, os.WriteFile(password, []byte("\ufefffirst-sesame\r\n"), 0o600))
	shown := n.cli("plan", file) + n.cli("apply", file)
	n.awaitService("app", "ready", func(s api.Service) bool { return s.Ready == 1 })
	says(t, n.cli("logs", "app", "--since", "1h"), "got <first-sesame>")

	changed := time.Now().Format(time.RFC3339Nano)
	must(t, os.WriteFile(password, []byte("second-sesame\n"), 0o600))
	shown += n.cli("plan", file) + n.cli("apply", file)
	n.awaitStatus("the new version's exit", func(api.Status) bool { return strings.Contains(n.cli("events"), "got <***>") })
	if log := n.cli("logs", "app", "--since", changed); !strings.Contains(log, "got <second-sesame>") || strings.Contains(log, "first") {
		t.Errorf("since the change, it has said:\n%s", log)
	}
	processes, err := exec.Command("sh", "-c", "cat /proc/[0-9]*/cmdline 2>&-; true").Output()
	must(t, err)
	shown += n.cli("status") + n.cli("status", "--json") + n.cli("events", "--json") + n.log() + string(processes)
	if strings.Contains(shown, "sesame") {
		t.Errorf("the value shows in:\n%s", shown)
	}
}
