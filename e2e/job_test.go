package e2e

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
)

// inTime waits for as long as a lease and a few runs may take on a busy machine.
func inTime(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(servicePatience); !ok(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// awaitWholeStore waits for three voters, with any other node a learner.
func (h *herd) awaitWholeStore() {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), servicePatience)
	defer cancel()
	var nodes []*cluster.Node
	for _, n := range h.nodes {
		nodes = append(nodes, n.drover)
	}
	_, err := cluster.AwaitStore(ctx, 3, len(nodes)-3, nodes...)
	must(h.t, err)
}

func (n *node) runs(job string) (runs []api.JobRun) {
	n.t.Helper()
	must(n.t, json.Unmarshal([]byte(n.cli("job", "history", job, "--json")), &runs))
	return runs
}

// awaitRun waits until a run is in a state.
func (n *node) awaitRun(job string, number int, state api.RunState) (run api.JobRun) {
	n.t.Helper()
	inTime(n.t, job+" to be "+string(state), func() bool {
		runs := n.runs(job)
		if i := slices.IndexFunc(runs, func(r api.JobRun) bool { return r.Number == number }); i >= 0 {
			run = runs[i]
		}
		return run.State == state
	})
	return run
}

func TestJobsByCommand(t *testing.T) {
	const config = `jobs:
  hello: {schedule: "0 3 29 2 *", time_zone: Europe/Berlin, history: 1, command: [/bin/sh, -c, "echo run ${RUN} as $USER"]}
  broken: {retries: 2, retry_after: 100ms, command: [/bin/sh, -c, "echo attempt ${ATTEMPT} >&2; exit 3"]}
  slow: {timeout: 1s, command: [/bin/sleep, "600"]}
  absent: {command: [/nonexistent/program]}
`
	h := scheduling(t, config)
	n1, n2 := h.nodes[0], h.nodes[1]
	says(t, n1.cli("job", "run", "hello"), "run 1 as drover-hello\n")
	says(t, n2.cli("job", "run", "hello", "--json"), `"state": "succeeded"`, `"exit_status": 0`)
	says(t, n1.refuses("job", "run", "broken"), "attempt 1\n", "attempt 2\n", "attempt 3\n", "failed after 3 attempts", "status 3")
	says(t, n1.refuses("job", "run", "slow"), "reached its timeout of 1s")
	inTime(t, "every node to refuse a job", func() bool { return warned(n1.status(), "job-blocked", nil) })
	says(t, n1.refuses("job", "run", "absent"), "no node can run absent", "/nonexistent/program does not exist")
	says(t, n1.refuses("job", "run", "helo"), `no job is named "helo"`)
	says(t, n1.cli("status"), "0 3 29 2 * Europe/Berlin", "[job-failed]", "[job-blocked]")
	says(t, n1.cli("job", "list"), "absent: not on n1, n2, n3")
	says(t, n1.cli("job", "history", "broken"), "by command", "failed")
	says(t, n2.cli("events"), "is tried again", "run 1 of broken failed")
	says(t, n2.cli("logs", "broken"), "broken-1", "attempt 3")
	inTime(t, "the logs to follow the history", func() bool {
		logs := n2.cli("logs", "hello")
		return strings.Contains(logs, "run 2 as") && !strings.Contains(logs, "run 1 as")
	})

	next := h.file(h.render(`jobs: {slow: {schedule: "@yearly", command: [/bin/sh, -c, "echo run ${RUN} began; exec sleep 600"]}}`))
	says(t, n1.cli("plan", next), "job slow: runs next at", "job slow: changes", "job broken: is removed")
	n1.cli("apply", next)
	n1.cli("job", "run", "slow", "--no-wait")
	n1.awaitRun("slow", 2, api.RunRunning)
	says(t, n2.cli("job", "cancel", "slow"), "cancelled")
	n1.cli("job", "run", "slow", "--no-wait")
	// A run that a node has only claimed would be passed on to another.
	inTime(t, "the run to begin", func() bool { return strings.Contains(n1.cli("logs", "slow"), "run 3 began") })
	host := h.named(n1.awaitRun("slow", 3, api.RunRunning).Node)
	says(t, n1.cli("whatif", host.Name), "job slow: run 3 is cut short")
	host.cli("stop-replicas")
	inTime(t, "the end of the run", func() bool {
		slow := n1.status().Jobs[0]
		return slow.Last.Number == 3 && len(slow.Refusals) == 1
	})
	inTime(t, "the removed jobs to go", func() bool { return len(n1.status().Jobs) == 1 })
}

func TestARunOutlivesItsKeeperARestoreAndADrain(t *testing.T) {
	h := scheduling(t, `jobs: {long: {lost_after: 20m, user: root, command: [/bin/sh, -c, "cd $DIR; echo ${RUN} >>starts; until test -e finish; do sleep 0.2; done"]}}`)
	n1 := h.nodes[0]
	snapshot := filepath.Join(n1.Dir(), "before.snapshot")
	n1.cli("store", "snapshot", snapshot)
	n1.cli("job", "run", "long", "--no-wait")
	inTime(t, "the run to start", func() bool { return h.read("starts") != "" })
	n := h.named(n1.awaitRun("long", 1, api.RunRunning).Node)
	n.kill()
	n.start()
	h.awaitWholeStore()
	n1.cli("store", "restore", "--yes", snapshot)
	h.awaitWholeStore()

	n1.awaitRun("long", 1, api.RunRunning)
	says(t, n1.refuses("drain", n.Name, "--timeout", "1s"), "is drained, but still has run 1 of long")
	h.write("finish", "")
	n1.cli("drain", n.Name, "--timeout", "3m")
	n1.awaitRun("long", 1, api.RunSucceeded)
	if starts := h.read("starts"); starts != "1\n" {
		t.Errorf("the starts are %q", starts)
	}
}

func TestNodesThatCannotRunAJobGetNone(t *testing.T) {
	h := prepare(t, plan{size: 4, config: `labels: {n4: {jobs: none}, "n[123]": {jobs: all}}
jobs: {tick: {schedule: "*/2 * * * * *", where: {jobs: all}, user: root, command: [/bin/sh, -c, "echo ${NODE} >>$DIR/nodes"]}}`})
	h.nodes[0].drover.Flags = []string{"--no-exec"}
	h.start()
	h.awaitWholeStore()
	h.nodes[1].cli("drain", "n2")
	before := len(h.read("nodes"))
	inTime(t, "four more runs", func() bool { return strings.Count(h.read("nodes")[before:], "\n") >= 4 })
	// The first of them may have been claimed before the drain.
	if nodes := h.read("nodes"); strings.ContainsAny(nodes, "14") || strings.Contains(nodes[before+len("n2\n"):], "n2") {
		t.Errorf("it ran on %q, and n2 was drained after %q", nodes, nodes[:before])
	}
	inTime(t, "the list to give the reasons", func() bool {
		list := h.nodes[3].cli("job", "list")
		return strings.Contains(list, "--no-exec") && strings.Contains(list, "n2: it is drained") && strings.Contains(list, "n4: `where`")
	})
}

func TestTheLastReleaseLeavesJobsAlone(t *testing.T) {
	h := prepare(t, plan{})
	n1, old := h.nodes[0], h.nodes[2]
	old.installPrevious()
	h.start()
	h.awaitWholeStore()
	inTime(t, "a revision", func() bool { return n1.status().Revision > 0 })
	config := h.file(h.render(`jobs: {tick: {schedule: "@every 2s", user: root, command: [/bin/sh, -c, "echo ${NODE} >>$DIR/nodes"]}}`))
	says(t, n1.refuses("apply", config), "n3", "jobs")
	out, _ := n1.drover.CLI("apply", "--force", config) // it fails for n3, which keeps its config
	inTime(t, "three runs after "+out, func() bool { return strings.Count(h.read("nodes"), "\n") >= 3 })
	if old.status(); strings.Contains(h.read("nodes"), "n3") {
		t.Errorf("it ran on %q", h.read("nodes"))
	}
	old.upgrade()
	inTime(t, "a run on n3", func() bool { return strings.Contains(h.read("nodes"), "n3") })
}
