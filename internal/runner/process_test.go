package runner_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/runner"
)

const server = `command: [busybox, httpd, -f, -p, "${PORT}"]`

func TestAProcessGetsItsSurroundings(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	w := n.app(
		script(`echo "$(id -u) ${NAME} ${NODE} ${ADDRESS} ${PEERS} $DROVER_INDEX $GREETING $DROVER_PORT_RAFT_LOG [$DROVER_LAB_DIR]"; `+
			`touch ${DATA_DIR}/mine && echo oops >/dev/stderr; cat ../replica.json; exec busybox httpd -f -p $PORT`),
		"user: nobody", "ports: {http: auto, raft-log: 9300}", `env: {GREETING: "hi ${HOST} $${HOST}"}`,
		"files: {site/index.html: page}", "check: {http: /site/, port: http}", "data: true")
	w.Index, w.Host, w.Peers = 2, "2.app.lab", []string{"0.app.lab", "1.app.lab"}
	n.set(w)
	r := n.await(w, runner.Ready)
	if got := get(t, r.Ports["http"], "/site/"); got != "hello" {
		t.Errorf("served %q", got)
	}
	n.awaitLog("out 65534 app-2 n1 127.0.0.1 0.app.lab,1.app.lab 2 hi 2.app.lab ${HOST} 9300 []\n")
	n.awaitLog("err oops\n")
	n.awaitLog("replica.json: Permission denied")

	n.set()
	n.awaitNone()
	if _, err := os.Stat(n.dir + "/data/replica-data/app/2/mine"); err != nil {
		t.Errorf("the data went with the replica: %v", err)
	}
	if left, _ := filepath.Glob(n.dir + "/data/replicas/*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestReadinessFollowsTheCheck(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app("command: [sleep, 600]", `check: {command: [test, -e, "$DIR/${NAME}"], interval: 50ms}`)
	n.set(w)
	first := n.await(w, runner.Starting, "its check fails")
	must(t, os.WriteFile(n.dir+"/app-0", nil, 0o600))
	n.await(w, runner.Ready)
	must(t, os.Remove(n.dir+"/app-0"))
	n.await(w, runner.NotReady, "its check fails")

	n.set(n.app("command: [sleep, 600]", "check: none"))
	if r := n.await(w, runner.Ready); r.PID != first.PID {
		t.Error("a new check restarted the replica")
	}
}

func TestAChangedCheckCountsOnceItHasPassed(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	checking := func(file string) runner.Wanted {
		w := n.app("command: [sleep, 600]", `check: {command: [test, -e, "$DIR/`+file+`"], interval: 50ms}`)
		n.set(w)
		return w
	}
	must(t, os.WriteFile(n.dir+"/old", nil, 0o600))
	n.await(checking("old"), runner.Ready)
	w := checking("new")
	n.await(w, runner.Ready, "it keeps its former check")
	must(t, os.Remove(n.dir+"/old"))
	n.await(w, runner.NotReady)

	must(t, os.WriteFile(n.dir+"/new", nil, 0o600))
	n.await(w, runner.Ready)
	must(t, os.WriteFile(n.dir+"/old", nil, 0o600))
	must(t, os.Remove(n.dir+"/new"))
	n.await(w, runner.NotReady)
}

func TestACheckRunsAsTheReplicasUser(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	w := n.app("command: [sleep, 600]", "user: nobody", `check: {command: [sh, -c, "id -u; exit 1"]}`)
	n.set(w)
	n.await(w, runner.Starting, "65534")
}

func TestACrashIsRestartedEverMoreSlowly(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`setsid sleep 600 & echo $! >>$DIR/pids; printf 'bad \033[2Jflag'; exit 3`))
	began := time.Now()
	n.set(w)
	n.await(w, runner.Restarting, "exited with status 3; its last line: bad [2Jflag")
	pids := n.pids(4)
	if took := time.Since(began); took < (250+500+1000)*time.Millisecond {
		t.Errorf("four starts in %s", took)
	}
	if slices.ContainsFunc(pids[:3], alive) {
		t.Error("a crashed run's child lived to meet the next run")
	}
}

func TestAStopEndsTheWholeTree(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	must(t, os.WriteFile(n.dir+"/tree", []byte(`#!/bin/sh
(setsid sh -c 'trap "echo polite; exit" TERM; echo $$ >>pids; while :; do sleep 1; done' &)
(setsid env -i sh -c 'trap "" TERM; echo $$ >>pids; while :; do sleep 1; done' &)
echo $$ >>pids; exec sleep 600`), 0o755))
	w := n.app("command: [./tree]", "dir: .", "stop_timeout: 3s")
	n.set(w)
	pids := n.pids(3)
	began := time.Now()
	n.set()
	n.await(w, runner.Stopping)
	n.awaitNone()
	if slices.ContainsFunc(pids, alive) || time.Since(began) < 3*time.Second {
		t.Errorf("after %s, of %v some live: %t", time.Since(began), pids, slices.ContainsFunc(pids, alive))
	}
	n.awaitLog("out polite")
}

func TestALeavingReplicaFinishesItsConnections(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := wanted(n.config("services:\n  app:\n    port: auto\n    " + server + "\nbalancers: {b: {listen: 127.0.0.1:80, backends: {service: app}}}"))
	n.set(w)
	r := n.await(w, runner.Ready)
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", r.Ports["main"]))
	must(t, err)
	n.set()
	n.await(w, runner.Draining)
	labtest.Consistently(t, 2*time.Second, "it drains", func() bool { return n.replica(w).State == runner.Draining })
	n.set(w)
	if again := n.await(w, runner.Ready); again.PID != r.PID {
		t.Error("a replica that was wanted again was restarted")
	}
	w.Workload = new(*w.Workload)
	w.Workload.DrainTimeout = time.Hour
	n.set(w)
	n.set()
	conn.Close()
	n.awaitNone()
}

func TestAReplicaOutlivesItsKeeper(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`(until [ -e $DIR/away ]; do sleep 0.1; done; echo alone) & exec busybox httpd -f -p $PORT`), "port: auto")
	n.set(w)
	before := n.await(w, runner.Ready)
	// The guard hears of the readiness a moment after Replicas does.
	labtest.Eventually(t, "a keeper that finds it ready", func() bool {
		time.Sleep(200 * time.Millisecond)
		n.stop()
		must(t, os.WriteFile(n.dir+"/away", nil, 0o600))
		n.awaitLog("out alone")
		n.start()
		found := n.replica(w)
		n.set(w)
		return found.State == runner.Ready
	})
	w.Workload = nil // as for a version that the config no longer has
	n.set(w)
	labtest.Consistently(t, time.Second, "it is untouched", func() bool {
		r := n.replica(w)
		return r.State == runner.Ready && r.PID == before.PID && r.Ports["main"] == before.Ports["main"]
	})

	// A reboot.
	n.stop()
	n.signalGuard(syscall.SIGKILL)
	awaitEnd(t, before.PID)
	n.start()
	n.await(w, runner.Waiting, "not running")
	n.Set(n.Remembered())
	if after := n.await(w, runner.Ready); after.Ports["main"] != before.Ports["main"] {
		t.Errorf("it came back on port %d", after.Ports["main"])
	}
}

func TestADamagedRecordRestartsNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(server, "port: auto")
	n.set(w)
	before := n.await(w, runner.Ready)
	n.stop()
	records, _ := filepath.Glob(n.dir + "/data/replicas/*/replica.json")
	must(t, os.WriteFile(records[0], []byte("{"), 0o600))
	n.start()
	n.set(w)
	if after := n.await(w, runner.Ready); after.PID != before.PID {
		t.Error("it was restarted")
	}
}

func TestAKilledGuardLeavesNoSecondCopy(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`setsid sleep 600 & echo $! >>$DIR/pids; env -i sleep 600 & echo $! >>$DIR/pids; wait`))
	n.set(w)
	old := n.pids(2)
	n.await(w, runner.Ready)
	n.signalGuard(syscall.SIGKILL)
	n.pids(3)
	if slices.ContainsFunc(old, alive) {
		t.Error("the old copy runs beside the new")
	}
}

func TestPorts(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	stranger, err := net.Listen("tcp", ":8081")
	must(t, err)
	old, next := n.app(server, "port: 8081"), n.app(server, "port: 8081", "env: {V: 2}")
	n.set(old)
	n.await(old, runner.Failed, "port 8081 is in use")
	stranger.Close()
	n.await(old, runner.Ready)
	n.set(old, next)
	n.await(next, runner.Waiting, "app-0 still has port 8081")
	n.set(next)
	n.await(next, runner.Ready)

	// An automatic port is given up when a stranger takes it.
	auto := n.app(server, "port: auto")
	n.set(auto)
	before := n.await(auto, runner.Ready)
	labtest.Eventually(t, "the other to end", func() bool { return len(n.Replicas()) == 1 })
	n.stop()
	n.signalGuard(syscall.SIGKILL)
	awaitEnd(t, before.PID)
	stranger, err = net.Listen("tcp", fmt.Sprint(":", before.Ports["main"]))
	must(t, err)
	defer stranger.Close()
	n.start()
	n.set(auto)
	if after := n.await(auto, runner.Ready); after.Ports["main"] == before.Ports["main"] {
		t.Error("the stranger passed for the replica")
	}
}

func TestANewKeeperKeepsTwoVersionsOffOneData(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	old, next := n.app("command: [sleep, 600]", "data: true"), n.app("command: [sleep, 601]", "data: true")
	n.set(old)
	n.await(old, runner.Ready)
	n.set(old, next)
	n.await(next, runner.Waiting, "other version")
	n.stop()
	n.start()
	n.set(old, next)
	n.await(next, runner.Waiting, "other version")
	n.set(next)
	n.await(next, runner.Ready)
}

func TestWhatANodeCannotRunHasAReason(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+t.TempDir()+"/none")
	n := newNode(t)
	cfg := n.config(`services:
  app: {command: [/no/such/program]}
  path: {command: [no-such-program]}
  user: {command: [sleep], user: no-such-user}
  image: {image: example.test/app}
  fine: {command: [sleep, 600]}`)
	reasons := n.Unable(t.Context(), cfg.Services)
	for name, want := range map[string]string{
		"app": "/no/such/program does not exist", "path": "not in drover's PATH", "user": "no user no-such-user", "image": "does not answer", "fine": "",
	} {
		if got := reasons[name]; !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	w, unknown := wanted(cfg), runner.Wanted{Key: runner.Key{Service: "old", Version: "0"}}
	fine := n.app("command: [sleep, 600]")
	n.set(w, unknown, fine)
	n.await(w, runner.Failed, "does not exist")
	n.await(unknown, runner.Failed, "no longer in the config")
	running := n.await(fine, runner.Ready)

	n.stop()
	n.noExec = true
	n.start()
	n.set(fine)
	n.await(fine, runner.Failed, "--no-exec")
	if alive(running.PID) || len(n.Unable(t.Context(), cfg.Services)) != len(cfg.Services) {
		t.Error("--no-exec lets something run")
	}
}

func TestLimits(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`until [ -e $DIR/eat ]; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=64M count=1`), "resources: {cpu: 0.5, memory: 16MiB}")
	n.set(w)
	r := n.await(w, runner.Ready)
	if r.Warning != "" {
		labtest.Unavailable(t, r.Warning)
	}
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", r.PID))
	must(t, err)
	var groups []string
	var quota []byte
	for line := range strings.Lines(string(membership)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); strings.Contains(fields[2], "drover-app-0") {
			groups = append(groups, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
			for _, file := range []string{"cpu.max", "cpu.cfs_quota_us"} {
				data, _ := os.ReadFile(filepath.Join(groups[len(groups)-1], file))
				quota = append(quota, data...)
			}
		}
	}
	if !strings.HasPrefix(string(quota), "50000") {
		t.Errorf("the cpu quota in %v is %q", groups, quota)
	}
	must(t, os.WriteFile(n.dir+"/eat", nil, 0o600))
	n.await(w, runner.Restarting, "SIGKILL", "memory limit")
	n.set()
	n.awaitNone()
	for _, group := range groups {
		if _, err := os.Stat(group); err == nil {
			t.Errorf("%s is left behind", group)
		}
	}
	if have := n.Capacity(); have.MilliCPU < 10 || have.Memory < 64<<20 {
		t.Errorf("the capacity is %+v", have)
	}
}
