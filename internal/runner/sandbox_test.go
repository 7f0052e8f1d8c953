package runner_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/runner"
)

// tries is a script that says of each command, by its name, whether it works.
func tries(commands map[string]string) (text string) {
	for name, command := range commands {
		text += fmt.Sprintf("if (%s) >/dev/null 2>&1; then echo can %[2]s; else echo cannot %[2]s; fi\n", command, name)
	}
	return text
}

func (n *node) write(name, text string, mode os.FileMode) {
	n.t.Helper()
	path := filepath.Join(n.dir, name)
	must(n.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", []byte(text), 0o600),
		os.Chmod(path+".new", mode), os.Rename(path+".new", path)))
}

func owner(t *testing.T, path string) uint32 {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	return info.Sys().(*syscall.Stat_t).Uid
}

func TestAProcessWithNoUserIsConfined(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for _, name := range []string{"secret", "secret.second", "drover.yaml", "password", "page", "public", "data/drover.sock"} {
		n.write(name, "hello", 0o666)
	}
	other := wanted(n.config(`services: {other: {data: true, files: {key: password}, env: {TOKEN: sesame},
  command: [sh, -c, 'umask 0; chmod -R a+rwx . ${DATA_DIR}; echo rows >${DATA_DIR}/rows; exec sleep 600']}}`))
	n.set(other)
	pid, folder := n.await(other, runner.Ready).PID, "other.0."+other.Version
	guard := stat(pid)[1]
	forbidden := map[string]string{
		"read the secret": "cat $DIR/secret", "read the second secret": "cat $DIR/secret.second", "read the config": "cat $DIR/drover.yaml",
		"read a named file": "cat $DIR/password", "change the secret": "echo >>$DIR/secret", "uncover the secret": "busybox umount $DIR/secret",
		"reach the control socket": "cat $DROVER_DATA/drover.sock", "list the data folder": "ls $DROVER_DATA",
		"read data": "cat $DROVER_DATA/replica-data/other/0/rows", "read files": "cat $DROVER_DATA/replicas/" + folder + "/files/key",
		"read logs": "ls $DROVER_DATA/replica-logs/" + folder, "reach a guard": "test -e $DROVER_DATA/replicas/" + folder + "/guard.sock",
		"reach its own guard": "test -e ../guard.sock", "read its own record": "cat ../replica.json",
		"read an environment": fmt.Sprintf("cat /proc/%d/environ", pid), "enter a view": fmt.Sprintf("cat /proc/%d/cwd/key", pid),
		"leave its view": "cat /proc/" + guard + "/root$DIR/secret", "signal a service": fmt.Sprint("kill -0 ", pid), "signal a guard": "kill -0 " + guard,
	}
	allowed := map[string]string{
		"write its data": "touch ${DATA_DIR}/x $HOME/x x", "read a public file": "cat $DIR/public", "read the source of its own file": "cat $DIR/page",
		"name itself": "id -un && id -gn", "have no_new_privs": "grep 'NoNewPrivs:.1' /proc/self/status",
		"bind low ports, and no more": "grep 'CapPrm:.0000000000000400' /proc/self/status", "have one group": "test $(id -G) = $(id -g)",
	}
	probe := tries(forbidden) + tries(allowed)
	cfg := n.config(fmt.Sprintf(`services:
  app:
    port: 80
    files: {index.html: page}
    %s
    check: {command: [sh, -c, %q], timeout: 1m}
  other: {command: [sleep], files: {key: password}}`,
		script(probe+"busybox httpd -p 80; echo started; until [ -e $DIR/replaced ]; do sleep 0.1; done; "+
			"until ! cat $DIR/password >/dev/null; do sleep 0.1; done; echo hidden again; exec sleep 600"),
		"("+probe+") >>${DATA_DIR}/checked; busybox nc -w 1 127.0.0.1 80 </dev/null"))
	w := wanted(cfg)
	n.Configure(cfg)
	n.set(w, other)
	r := n.await(w, runner.Ready)
	if get(t, 80, "/") != "hello" {
		t.Error("it does not serve on its low port")
	}
	n.awaitLog("out started")
	checked, err := os.ReadFile(n.dir + "/data/replicas/app.0." + w.Version + "/data/checked")
	must(t, err)
	for who, said := range map[string]string{"replica": n.log(), "check": string(checked)} {
		for verb, commands := range map[string]map[string]string{"cannot ": forbidden, "can ": allowed} {
			for name := range commands {
				if !strings.Contains(said, verb+name+"\n") {
					t.Errorf("the %s does not say %q (%s)", who, verb+name, r.Warning)
				}
			}
		}
	}
	n.write("password", "renewed", 0o644)
	n.write("replaced", "", 0o644)
	n.awaitLog("out hidden again")
	if info, err := os.Stat(n.dir + "/data"); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the data folder is open to others: %v", err)
	}
}

// One ID is what the demo has without root, and 65536 what a system container has.
func TestTheSandboxInAUserNamespace(t *testing.T) {
	needRoot(t)
	t.Parallel()
	self, err := os.Executable()
	must(t, err)
	for _, size := range []int{1, 65536} {
		ids := []syscall.SysProcIDMap{{Size: size}}
		cmd := exec.Command(self, "-test.v", "-test.run", "TestAProcessWithNoUserIsConfined")
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: size > 1}
		out, err := cmd.CombinedOutput()
		if strings.Contains(string(out), "no Landlock") {
			t.Log("SKIPPED with one ID: this kernel has no Landlock scopes")
		} else if err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Errorf("with %d IDs: %v\n%s", size, err, out)
		}
	}
}

func TestTheConfigsFolderIsHiddenWholeFromWhoeverNamesNothingInIt(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.write("secret.backup", "hello", 0o644)
	w := n.app(script(tries(map[string]string{"read a backup": "cat $(dirname $DROVER_DATA)/secret.backup"}) + "exec sleep 600"))
	n.set(w)
	n.awaitLog("out cannot read a backup")
}

func TestAProgramBelowAClosedFolderRunsAlone(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	n.write("home/v1/app", "#!/bin/sh\n"+tries(map[string]string{"read beside it": "cat " + n.dir + "/home/v1/note"})+"exec sleep 600", 0o755)
	n.write("home/v1/note", "hello", 0o644)
	n.write("private", "#!/bin/sh\n", 0o700)
	must(t, errors.Join(os.Symlink("v1", n.dir+"/home/current"), os.Chmod(n.dir+"/home", 0o700)))
	w := n.app("command: [home/current/app]")
	n.set(w)
	n.awaitLog("out cannot read beside it")
	if r := n.await(w, runner.Ready); !strings.Contains(r.Warning, "closed folder "+n.dir+"/home;") || !strings.Contains(r.Warning, "`user: root`") {
		t.Errorf("its warning is %q", r.Warning)
	}
	reasons := n.Unable(t.Context(), n.config("services: {app: {command: [./private]}, root: {command: [./private], user: root}}").Services)
	if len(reasons) != 1 || !strings.Contains(reasons["app"], "may not run") || !strings.Contains(reasons["app"], "`user: root`") {
		t.Errorf("the reasons are %q", reasons)
	}
}

func TestAShimBelowAClosedFolderGivesWay(t *testing.T) {
	needRoot(t)
	n := newNode(t)
	n.write("home/shims/tool", "#!/bin/sh\nexec \""+n.dir+"/home/libexec/tool\"\n", 0o755)
	n.write("home/libexec/tool", "#!/bin/sh\n", 0o755)
	n.write("home/shims/whole", "#!/bin/sh\necho the first whole; exec sleep 600\n", 0o755)
	n.write("bin/tool", "#!/bin/sh\necho the open tool; exec sleep 600\n", 0o755)
	n.write("bin/whole", "#!/bin/sh\n", 0o755)
	must(t, os.Chmod(n.dir+"/home", 0o700))
	t.Setenv("PATH", n.dir+"/home/shims:"+n.dir+"/bin:"+os.Getenv("PATH"))
	for command, said := range map[string]string{"[tool]": "the open tool", "[sh, -c, tool]": "the open tool", "[whole]": "the first whole"} {
		w := n.app("command: " + command)
		n.set(w)
		if r := n.await(w, runner.Ready); r.Warning != "" {
			t.Errorf("%s has the warning %q", command, r.Warning)
		}
		n.awaitLog("out " + said)
	}
}

func TestAScriptThatMissesItsNeighboursIsToldWhy(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	n.write("home/app/run", "#!/bin/sh\n. \"${0%/*}/lib\"\nexec sleep 600\n", 0o755)
	n.write("home/app/lib", "", 0o644)
	must(t, os.Chmod(n.dir+"/home", 0o700))
	w := n.app("command: [home/app/run]")
	n.set(w)
	n.awaitLog("`dir: " + n.dir + "/home/app`")
	w = n.app("command: [home/app/run]", "dir: "+n.dir+"/home/app")
	n.set(w)
	n.await(w, runner.Ready)
}

func TestALinkThatAReplicaPlantsShowsItNothing(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	n.write("closed/open/file", "hello", 0o644)
	n.write("data/replica-data/app/0/work/file", "", 0o644)
	must(t, os.Chmod(n.dir+"/closed", 0o700))
	w := n.app(script("cat file; cd ..; rm -r work; ln -s $DIR/closed/open work; exit 1"), "data: true", `dir: "${DATA_DIR}/work"`)
	n.set(w)
	n.await(w, runner.Failed, "permission denied")
	if strings.Contains(n.log(), "hello") {
		t.Error("it has read a file in a closed folder")
	}
}

func TestDataFollowsItsUserAndNoLink(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	data := n.dir + "/data/replica-data/app/0"
	n.write("data/replica-data/app/0/deep/er/rows", "", 0o600)
	outside := []string{"outside/target", "outside/folder/file", "outside/linked", "outside/mounted/file"}
	for _, name := range outside {
		n.write(name, "", 0o600)
	}
	must(t, errors.Join(os.Chmod(data+"/deep", 0o700), os.Link(data+"/deep/er/rows", data+"/twin"), os.Mkdir(data+"/mount", 0o755),
		os.Symlink(n.dir+"/outside/target", data+"/to-file"), os.Symlink(n.dir+"/outside/folder", data+"/to-folder"),
		os.Link(n.dir+"/outside/linked", data+"/hard"), syscall.Mount(n.dir+"/outside/mounted", data+"/mount", "", syscall.MS_BIND, "")))
	defer func() { must(t, syscall.Unmount(data+"/mount", syscall.MNT_DETACH)) }()

	var owners []uint32
	for i, user := range []string{"", "user: nobody", "", "user: root", "user: 1234"} {
		w := n.app(script(fmt.Sprintf(`set -e; umask 077; cd ${DATA_DIR}; printf %d >>deep/er/rows; touch deep/%[1]d; echo "rows $(cat twin)"; exec sleep 600`, i)), "data: true", user)
		n.set(w)
		n.awaitLog("out rows " + "01234"[:i+1] + "\n")
		owners = append(owners, owner(t, data+"/deep/0"))
	}
	if own := owners[0]; own < 60000 || !slices.Equal(owners, []uint32{own, 65534, own, 0, 1234}) {
		t.Errorf("its owners were %v", owners)
	}
	for _, name := range append(outside, "outside/folder", "outside/mounted") {
		if uid := owner(t, filepath.Join(n.dir, name)); uid != 0 {
			t.Errorf("%s went to the user %d", name, uid)
		}
	}
	n.awaitLog("hard link outside its data keep their owner: " + data + "/hard")
}

func TestBreaks(t *testing.T) {
	needRoot(t)
	t.Parallel()
	n := newNode(t)
	for name, mode := range map[string]os.FileMode{"secret": 0o600, "password": 0o644, "key": 0o600, "open/file": 0o644, "closed/file": 0o644, "private": 0o700} {
		n.write(name, "text", mode)
	}
	n.write("raises", "text", os.ModeSetuid|0o755)
	n.write("calls", "#!/bin/sh\n# cat /etc/shadow\nexec drover --data /x store snapshot -\n", 0o755)
	n.write("harmless", "#!/bin/sh\n# drover status\ncat "+n.dir+"/open/file >${DROVER_DATA_DIR}/x 2>/dev/null\n", 0o755)
	must(t, os.Chmod(n.dir+"/closed", 0o700))
	judge := func(cfg *config.Config) string {
		return fmt.Sprint(runner.Breaks(t.Context(), runner.Options{DataDir: n.dir + "/data", Config: n.dir + "/drover.yaml"}, cfg))
	}
	for keys, want := range map[string]string{
		"command: [ip, address, show]":                                                    "[]",
		"command: [ip, address, add, 192.0.2.1]":                                          "runs ip",
		"command: [./raises]":                                                             "rights that its file grants",
		"command: [sleep, 600]":                                                           "[]",
		"command: [./harmless]":                                                           "[]",
		"command: [drover, demo, --replica, 80]":                                          "[]",
		"command: [drover, status, --server, 'https://x']":                                "[]",
		"command: [cat, $DIR/open/file, 'http://x/root/y', /nowhere/at/all]":              "[]",
		"command: [sh, -c, 'mkdir ${DATA_DIR}/a; echo >x >/dev/stderr >/tmp/x >$HOME/y']": "[]",
		"command: [sh, -c, 'drover status'], user: root":                                  "[]",
		"command: [sh, -c, 'drover store credentials etcd && exec \"$0\"', sleep]":        "calls `drover store`",
		"command: [/usr/local/bin/drover, logs, -f, web]":                                 "calls `drover logs`",
		"command: [sh, $DIR/calls]":                                                       "calls `drover store`",
		"command: [sleep, 600], check: {command: [drover, status]}":                       "calls `drover status`",
		"command: [sh, -c, 'curl --unix-socket $DROVER_DATA/drover.sock http://x/']":      "control socket",
		"command: [./private]":                                                            "may not run",
		"command: [sh, -c, 'sleep 1; $DIR/private']":                                      "may not run",
		"command: [sleep, --key=$DIR/key]":                                                "may not read",
		"command: [cat, key], dir: .":                                                     "may not read",
		"command: [sleep], env: {KEY: $DIR/closed/file}":                                  "closed folder",
		"command: [sleep], dir: closed":                                                   "may not read",
		"command: [cat, $DIR/secret]":                                                     "is hidden",
		"command: [cat, $DIR/password]}, b: {image: b, files: {/p: password}":             "is hidden",
		"command: [sh, -c, 'echo >>$DIR/open/file']":                                      "may not write",
		"command: [sleep, --data-dir=$DIR/open/new]":                                      "may not make",
		"command: [sh, -c, 'if true; then exec su -c sleep nobody; fi']":                  "runs su",
	} {
		if got := judge(n.config("services: {app: {" + keys + "}}")); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", keys, got, want)
		}
	}

	// What the text does not tell, a running process does. It is root's, as under an older drover.
	text := script("exec sleep 600 3>>$DIR/open/file")
	asRoot, cfg := n.app(text, "user: root"), n.config("services: {app: {command: [sleep, 600], dir: .}}")
	asRoot.Version = cfg.Services[0].Version
	n.set(asRoot)
	labtest.Eventually(t, "the open file to count", func() bool { return strings.Contains(judge(cfg), "may not write "+n.dir+"/open/file") })
}
