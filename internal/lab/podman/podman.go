// Package podman gives a test a real container engine of its own: its storage,
// state and socket are in one folder, and it reads none of the machine's settings.
package podman

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// The limits are low enough for a machine that is itself a container.
const settings = `[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
default_sysctls = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "DIR/tmp"
image_copy_tmp_dir = "DIR"
[network]
network_backend = "netavark"
network_config_dir = "DIR/networks"
`

// Engine is one Podman.
type Engine struct {
	t     testing.TB
	dir   string
	start func(*exec.Cmd) (wait func() error, err error)
	serve *exec.Cmd
	wait  func() error
}

// Start runs an engine on a lab host, or in this process's own network if host
// is nil. It pulls from the given registries without TLS.
func Start(t testing.TB, host *labtest.Host, registries ...string) *Engine {
	t.Helper()
	labtest.Need(t, "podman", "runc", "busybox")
	dir, err := os.MkdirTemp("", "pod")
	e := &Engine{t: t, dir: dir, start: func(cmd *exec.Cmd) (func() error, error) { return cmd.Wait, cmd.Start() }}
	e.check(err)
	if host != nil {
		e.start = func(cmd *exec.Cmd) (func() error, error) {
			p, err := host.Host.Start(cmd)
			return func() error { return p.Wait(context.Background()) }, err
		}
	}
	var plain string
	for _, registry := range registries {
		plain += fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", registry)
	}
	for name, text := range map[string]string{
		"containers.conf": settings, "registries.conf": plain, "auth.json": "{}",
		"storage.conf": "[storage]\ndriver = \"vfs\"\ngraphroot = \"DIR/root\"\nrunroot = \"DIR/run\"\n",
	} {
		e.check(os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "DIR", dir)), 0o600))
	}
	t.Cleanup(e.close)
	e.Serve()
	return e
}

func (e *Engine) check(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

// Host is the engine's value of DOCKER_HOST.
func (e *Engine) Host() string { return "unix://" + filepath.Join(e.dir, "sock") }

func (e *Engine) command(args ...string) *exec.Cmd {
	cmd := exec.Command("podman", args...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + e.dir, "TMPDIR=" + e.dir, "REGISTRY_AUTH_FILE=" + e.dir + "/auth.json",
		"CONTAINERS_CONF=" + e.dir + "/containers.conf", "CONTAINERS_STORAGE_CONF=" + e.dir + "/storage.conf",
		"CONTAINERS_REGISTRIES_CONF=" + e.dir + "/registries.conf",
	}
	return cmd
}

// Serve opens the engine's socket. Start has called it.
func (e *Engine) Serve() {
	e.t.Helper()
	var err error
	e.serve = e.command("system", "service", "--time=0", e.Host())
	e.wait, err = e.start(e.serve)
	e.check(err)
	labtest.Eventually(e.t, "Podman's socket", func() bool {
		conn, err := net.Dial("unix", filepath.Join(e.dir, "sock"))
		return err == nil && conn.Close() == nil
	})
}

// Signal signals the process that serves the socket, and no container.
func (e *Engine) Signal(sig syscall.Signal) { _ = e.serve.Process.Signal(sig) }

// Kill ends that process.
func (e *Engine) Kill() {
	if e.wait != nil {
		e.Signal(syscall.SIGKILL)
		_ = e.wait()
	}
	e.wait = nil
}

func (e *Engine) try(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := e.command(args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	wait, err := e.start(cmd)
	if err == nil {
		err = wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

// Run runs a podman command, and returns its output.
func (e *Engine) Run(args ...string) string {
	e.t.Helper()
	out, err := e.try(args...)
	e.check(err)
	return out
}

// Import makes an image of this machine's static busybox, as /bin/busybox and /bin/sh.
func (e *Engine) Import(name string) {
	e.t.Helper()
	path, err := exec.LookPath("busybox")
	e.check(err)
	program, err := os.ReadFile(path)
	e.check(err)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	e.check(w.WriteHeader(&tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}))
	e.check(w.WriteHeader(&tar.Header{Name: "bin/sh", Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	e.check(w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	_, err = w.Write(program)
	e.check(err)
	e.check(w.Close())
	e.check(os.WriteFile(e.dir+"/image.tar", archive.Bytes(), 0o600))
	e.Run("import", "--quiet", e.dir+"/image.tar", name)
}

func (e *Engine) close() {
	e.Kill()
	_, _ = e.try("rm", "--all", "--force", "--time=0") // the host may be off
	_ = os.RemoveAll(e.dir)
	// Podman leaves its own control groups. Those still in use stay.
	for _, pattern := range []string{"*/libpod_parent/conmon", "*/libpod_parent", "libpod_parent/conmon", "libpod_parent"} {
		groups, _ := filepath.Glob("/sys/fs/cgroup/" + pattern)
		for _, group := range groups {
			_ = syscall.Rmdir(group)
		}
	}
}
