package runner_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"drover/internal/config"
	"drover/internal/runner"
)

// withFile is a service whose config names the file f.
func (n *node) withFile(content []byte, keys string) *config.Config {
	n.t.Helper()
	text := "cluster: lab\nnodes: 1\nsecret_file: secret\nservices: {app: {" + strings.ReplaceAll(keys, "$DIR", n.dir) + "}}"
	cfg, err := config.Parse(config.Bundle{Main: []byte(text), Files: map[string][]byte{"f": content}}, n.dir)
	must(n.t, err)
	return cfg
}

func programNamed(t *testing.T, name string) []byte {
	t.Helper()
	path, err := exec.LookPath(name)
	must(t, err)
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func TestAProgramAmongTheFilesRuns(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	must(t, os.WriteFile(n.dir+"/run.sh", []byte("#!/bin/sh\nexit 1\n"), 0o755)) // an old copy beside the config
	text := []byte("#!/usr/bin/env sh\n[ -n \"$1\" ] || exec sleep 600\n")
	for keys, content := range map[string][]byte{
		"command: [./run.sh], files: {run.sh: f}, check: {command: [./run.sh, check]}": text,
		"command: [bin/run], files: {bin/run: f}, dir: /":                              text,
		"command: [run.sh], files: {run.sh: f}":                                        text,
		"command: ['${FILES}/sleep', 600], files: {sleep: f}":                          programNamed(t, "sleep"),
	} {
		cfg := n.withFile(content, keys)
		if reasons := n.Unable(t.Context(), cfg.Services); len(reasons) > 0 {
			t.Errorf("%s: %v", keys, reasons)
		}
		n.set(wanted(cfg))
		n.await(wanted(cfg), runner.Ready)
	}
}

func TestAFileThatCannotRunHasAReason(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	foreign := programNamed(t, "sleep")
	binary.LittleEndian.PutUint16(foreign[18:], uint16(elf.EM_VAX))
	loaderless := strings.Replace(string(programNamed(t, "sleep")), "/ld-linux", "/no-linux", 1)
	refused := func(cfg *config.Config, want string) {
		t.Helper()
		if got := n.Unable(t.Context(), cfg.Services)["app"]; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		n.set(wanted(cfg))
		n.await(wanted(cfg), runner.Failed, want) // so the kernel agrees
	}
	for content, want := range map[string]string{
		string(foreign): "built for the architecture vax", loaderless: "its loader", "#!/no/python\n": "its interpreter is /no/python, and it does not exist",
		"#!/bin/sh\r\n": "CRLF", "\ufeff#!/bin/sh\n": "byte order mark", "echo\n": "no first line such as #!",
	} {
		path := fmt.Sprint(n.dir, "/program", len(want))
		must(t, os.WriteFile(path, []byte(content), 0o755))
		refused(n.withFile(nil, "command: ["+path+"]"), want)
		refused(n.withFile([]byte(content), "command: [./run], files: {run: f}"), want)
	}
	const sound = "#!/bin/sh\n"
	must(t, os.WriteFile(n.dir+"/plain", []byte(sound), 0o644))
	refused(n.withFile(nil, "command: [./plain]"), "not executable")
	must(t, os.WriteFile(n.dir+"/roots", []byte(sound), 0o700))
	refused(n.withFile(nil, "command: [./roots], user: nobody"), "the user nobody may not")
	refused(n.withFile(nil, "command: [sleep], dir: /no/folder"), "/no/folder does not exist")
	cfg := n.withFile([]byte("#!/usr/bin/env no-python\n"), "command: [./run], files: {run: f}")
	if got := n.Unable(t.Context(), cfg.Services)["app"]; !strings.Contains(got, "no-python is not in its PATH") {
		t.Errorf("got %q", got)
	}

	n.set()
	n.awaitNone()
	must(t, syscall.Mount("none", n.dir+"/data", "tmpfs", syscall.MS_NOEXEC, ""))
	t.Cleanup(func() { _ = syscall.Unmount(n.dir+"/data", syscall.MNT_DETACH) })
	must(t, os.WriteFile(n.dir+"/data/program", []byte(sound), 0o755))
	refused(n.withFile(nil, "command: [data/program], user: root"), "mounted noexec")
	refused(n.withFile([]byte(sound), "command: [./run], files: {run: f}"), "mounted noexec")
	n.set()
	n.awaitNone()
}

const showLimits = `echo limits $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Sl) $(ulimit -Hl) $(ulimit -Hc); exec busybox sleep 600`

func TestAProcessHasItsLimits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(showLimits), "limits: {nofile: 2000, memlock: 0, core: 0, stack: 16MiB, nproc: 4000}")
	n.set(w)
	if r := n.await(w, runner.Ready); r.Warning != "" {
		t.Error(r.Warning)
	}
	n.awaitLog("limits 2000 2000 0 0 0")

	// No machine allows so many files, unless systemd has raised fs.nr_open to its end.
	w = n.app(script(showLimits), "limits: {nofile: 1073741824}")
	n.set(w)
	warning := n.await(w, runner.Ready).Warning
	var most int
	if _, err := fmt.Sscanf(warning, "its nofile is %d, not 1073741824:", &most); err != nil {
		most = 1073741824
	}
	n.awaitLog(fmt.Sprint("limits ", most, " ", most))
	if said := n.Unenforced([]config.Service{{Name: "app", Workload: *w.Workload}})["app"]; said != warning {
		t.Errorf("the node says %q, and the replica %q", said, warning)
	}
}

func TestAVariableFromAFileIsNotShown(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const env = "env: {PASSWORD: {file: password}}"
	w := n.app(script(`echo "bad password $PASSWORD"; exit 1`), env)
	n.set(w)
	n.await(w, runner.Restarting, "its last line: bad password ***")
	n.awaitLog("out bad password sesame\n")
	w = n.app("command: [sleep, 600]", env, `check: {command: [sh, -c, "echo no login with $PASSWORD; exit 1"]}`)
	n.set(w)
	n.await(w, runner.Starting, "no login with ***")
}

func TestAReplicaThatStaysNotReadyIsRestarted(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`touch $DIR/up; exec sleep 600`), `check: {command: [test, -e, $DIR/up], interval: 50ms, timeout: 1m}`, "restart_after: 1s")
	n.set(w)
	first := n.await(w, runner.Ready)
	must(t, os.Remove(n.dir+"/up"))
	n.awaitLog("stopping, as it has not been ready for 1s: its check fails")
	if next := n.await(w, runner.Ready); next.PID == first.PID || next.Restarts != 1 {
		t.Errorf("it is %+v", next)
	}
	must(t, os.Remove(n.dir+"/up"))
	n.awaitLog("it has not been ready for 2s")
}

func TestASlowStartGetsThrough(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	w := n.app(script(`sleep 8; touch $DIR/up; exec sleep 600`), `check: {command: [test, -e, $DIR/up]}`, "restart_after: 1s", "ready_timeout: 1s")
	n.set(w)
	n.awaitLog("it has not been ready for 5s")
	n.await(w, runner.Ready)
}
