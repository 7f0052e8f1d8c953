package runner_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/lab/podman"
	"drover/internal/runner"
)

const (
	image    = "localhost/busybox:1"
	registry = "127.0.0.1:5000"
)

func TestContainers(t *testing.T) {
	needRoot(t)
	newNode(t) // skips unless the test has a network of its own
	engine := podman.Start(t, nil, registry)
	engine.Import(image)
	t.Setenv("DOCKER_HOST", engine.Host())

	t.Run("surroundings, adoption and a restart of the engine", func(t *testing.T) {
		n := newNode(t)
		w := n.app("image: "+image, "user: 1234", "port: auto", "dir: /www", "files: {/www/index.html: page}", "data: true",
			`volumes: ["${DATA_DIR}:/data"]`, "resources: {cpu: 0.5, memory: 32MiB}", "check: {http: /}", `env: {WHO: "${NAME}"}`,
			script(`trap "echo polite; exit" TERM; echo $WHO $(busybox id -u) >/data/who; echo oops >&2; busybox httpd -p $PORT; `+
				`until [ -e /data/later ]; do busybox usleep 100000; done; while :; do echo later; busybox usleep 200000; done`))
		n.set(w)
		r := n.await(w, runner.Ready)
		who, _ := os.ReadFile(n.dir + "/data/replica-data/app/0/who")
		if page := get(t, r.Ports["main"], "/"); page != "hello" || string(who) != "app-0 1234\n" || !alive(r.PID) {
			t.Errorf("process %d served %q and wrote %q", r.PID, page, who)
		}
		n.awaitLog("err oops")
		id := engine.Run("ps", "--quiet")
		limits := engine.Run("exec", id, "sh", "-c", "cd /sys/fs/cgroup; busybox cat memory.max memory/memory.limit_in_bytes cpu.max cpu/cpu.cfs_quota_us 2>&-; true")
		if !strings.HasPrefix(limits, "33554432\n50000") {
			t.Errorf("its limits are %q", limits)
		}

		n.stop()
		engine.Kill()
		engine.Serve()
		n.start()
		n.set(w)
		must(t, os.WriteFile(n.dir+"/data/replica-data/app/0/later", nil, 0o644))
		n.awaitLog("out later")
		if after := n.await(w, runner.Ready); after.PID != r.PID {
			t.Error("it was restarted")
		}
		n.set()
		n.awaitNone()
		n.awaitLog("out polite")
		if left := engine.Run("ps", "--all", "--quiet"); left != "" {
			t.Errorf("left behind: %s", left)
		}
	})

	t.Run("limits, a variable from a file, and the stop of a wrapper's child", func(t *testing.T) {
		n := newNode(t)
		w := n.app("image: "+image, "limits: {nofile: 2000, memlock: 0, core: 0}", "env: {PASSWORD: {file: password}}", "stop_timeout: 45m",
			script(`echo $PASSWORD; sh -c 'trap "busybox sleep 1; echo flushed; exit" TERM; (`+showLimits+`) & wait'; echo done`))
		n.set(w)
		n.await(w, runner.Ready)
		n.awaitLog("out sesame\n")
		n.awaitLog("out limits 2000 2000 0 0 0")
		if told := engine.Run("inspect", "--format={{.Config.StopTimeout}}", engine.Run("ps", "--quiet")); told != "2700" {
			t.Errorf("the engine would give it %s seconds", told)
		}
		if stopped, err := runner.Halt(t.Context(), n.dir+"/data", true); stopped != 1 || err != nil || !strings.Contains(n.log(), "out flushed") {
			t.Errorf("a shutdown has stopped %d: %v", stopped, err)
		}
	})

	t.Run("its check runs in it", func(t *testing.T) {
		n := newNode(t)
		data := n.dir + "/data/replica-data/app/0"
		w := n.app("image: "+image, "user: 1234", "data: true", `volumes: ["${DATA_DIR}:/data"]`, "stop_timeout: 0", "command: [busybox, sleep, 600]",
			`check: {command: [bin/busybox, sh, -c, "echo $(busybox id -u) $(busybox ls -d /etc/debian_version $DIR 2>&-)is inside; `+
				`test -e ${DATA_DIR}/hang && busybox sleep 601; test -e ${DATA_DIR}/up"], timeout: 1m}`)
		n.set(w)
		n.await(w, runner.Starting, "exit status 1: 1234 is inside")
		must(t, os.WriteFile(data+"/up", nil, 0o644))
		n.await(w, runner.Ready)

		engine.Kill()
		labtest.Consistently(t, 4*time.Second, "it is ready with no engine", func() bool { return n.replica(w).State == runner.Ready })
		engine.Serve()

		must(t, os.WriteFile(data+"/hang", nil, 0o644))
		labtest.Eventually(t, "a check that hangs", func() bool { return running("sleep\x00601") })
		w.Workload = new(*w.Workload)
		w.Workload.Check = nil
		n.set(w)
		labtest.Eventually(t, "the check and Podman's monitors of it to end", func() bool { return !running("sleep\x00601") && !running("--exit-delay") })
	})

	t.Run("an upgrade tries its check", func(t *testing.T) {
		n := newNode(t)
		service := func(check string) *config.Config {
			return n.config("services: {app: {image: " + image + ", stop_timeout: 0, command: [busybox, sleep, 600], check: " + check + "}}")
		}
		w := wanted(service("none"))
		n.set(w)
		n.await(w, runner.Ready)
		opts := runner.Options{DataDir: n.dir + "/data", Config: n.dir + "/drover.yaml", Address: netip.IPv6Loopback}
		labtest.Eventually(t, "a program that only the node has to count", func() bool {
			breaks := runner.Breaks(t.Context(), opts, service("{command: [/bin/true]}"))
			return len(breaks) == 1 && breaks[0].Container && strings.Contains(breaks[0].Cause, "/bin/true")
		})
		if breaks := runner.Breaks(t.Context(), opts, service("{command: [busybox, 'true']}")); len(breaks) > 0 {
			t.Errorf("a check that passes there: %v", breaks)
		}
	})

	t.Run("a copy does without its registry, but not for an image that was pulled", func(t *testing.T) {
		n := newNode(t)
		const repository = "127.0.0.1:1/loaded"
		engine.Run("tag", image, repository+":1")
		keys := []string{"image: " + repository + ":1", "command: [busybox, sleep, 600]", "stop_timeout: 0"}
		loaded, pinned := n.app(keys...), n.app(append(keys, "env: {V: 2}")...)
		other := "sha256:" + strings.Repeat("1", 64)
		pinned.Pin = &config.Image{ID: other, Digests: []string{repository + "@" + other}, Pulled: true}
		n.set(loaded, pinned)
		n.await(loaded, runner.Ready)
		n.await(pinned, runner.Failed, "lacks the image that its service runs")
	})

	t.Run("a pull with credentials, and a crash", func(t *testing.T) {
		n := newNode(t)
		serveRegistry(t, n.dir)
		remote := registry + "/app:1"
		engine.Run("push", "--quiet", "--creds=alice:sesame", image, remote)
		keys := []string{"image: " + remote, script("echo bye; exit 3")}
		w := n.app(append(keys, "login: {user: alice, password_file: wrong}")...)
		n.set(w)
		n.await(w, runner.Failed, "pulling "+remote, "auth")
		n.set(n.app(append(keys, "login: {user: alice, password_file: password}")...))
		n.await(w, runner.Restarting, "exited with status 3", "bye")
	})

	for name, sig := range map[string]syscall.Signal{"": 0, ", and its guard too": syscall.SIGSTOP} {
		t.Run("an exclusive one ends with no keeper and its engine frozen"+name, func(t *testing.T) {
			n := newNode(t)
			w := n.app("image: "+image, stubborn("/out/beat"), `volumes: ["$DIR:/out"]`, "exclusive: true", "stop_timeout: 1h")
			deadline := n.lease(w, runner.Ready)
			n.stop()
			engine.Signal(syscall.SIGSTOP)
			n.signalGuard(sig)
			endedBy(t, n.dir+"/beat", deadline)
			engine.Signal(syscall.SIGCONT)
			n.start()
		})
	}

	t.Run("a published port", func(t *testing.T) {
		labtest.Need(t, "iptables", "/usr/lib/podman/netavark")
		n := newNode(t)
		w := n.app("image: "+image, "network: bridge", `port: "auto:80"`, "files: {/index.html: page}", "check: {http: /}", server, "stop_timeout: 0")
		n.set(w)
		if r := n.await(w, runner.Ready); r.Ports["main"] == 80 || get(t, r.Ports["main"], "/") != "hello" {
			t.Errorf("it does not serve on %v", r.Ports)
		}
	})
}

// running reports whether some process has this in its command line.
func running(text string) bool {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	return slices.ContainsFunc(lines, func(file string) bool {
		line, _ := os.ReadFile(file)
		return strings.Contains(string(line), text)
	})
}

// serveRegistry runs Debian's registry, for the user alice.
func serveRegistry(t *testing.T, dir string) {
	t.Helper()
	labtest.Need(t, "docker-registry")
	hash, err := bcrypt.GenerateFromPassword([]byte("sesame"), bcrypt.MinCost)
	must(t, err)
	must(t, os.WriteFile(dir+"/users", append([]byte("alice:"), hash...), 0o600))
	must(t, os.WriteFile(dir+"/registry.yml", fmt.Appendf(nil,
		"version: 0.1\nhttp: {addr: %q}\nstorage: {inmemory: {}}\nauth: {htpasswd: {realm: lab, path: %s/users}}\n", registry, dir), 0o600))
	cmd := exec.Command("docker-registry", "serve", dir+"/registry.yml")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	labtest.Eventually(t, "the registry", func() bool {
		conn, err := net.Dial("tcp", registry)
		return err == nil && conn.Close() == nil
	})
}
