package podlab

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// No test here runs drover.
const noDrover = "/bin/false"

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMachineRunsContainersAndKeepsToItself(t *testing.T) {
	l := ForTest(t, noDrover, 1)
	m, ctx := l.Machines[0], t.Context()
	const container = "ctr --namespace=k8s.io run --rm " + AppImage + " test echo hello"
	if got := must(m.Shell(ctx, "hostname; ls /sys/class/net; cat /proc/1/comm; "+container))(t); got != "n1\neth0\nlo\nsleep\nhello\n" {
		t.Errorf("the machine says %q", got)
	}

	// Nothing is written here: access(2) knows of read-only mounts.
	for _, path := range []string{"/", t.TempDir(), "/proc/sys/vm/swappiness", "/sys/kernel"} {
		if _, err := m.Run(ctx, "test", "-e", path, "-a", "!", "-w", path); err != nil {
			t.Errorf("%s is not read-only: %v", path, err)
		}
	}
	for _, s := range l.settings {
		if got := must(m.Run(ctx, "stat", "--file-system", "--format=%T", s.path))(t); got != "tmpfs\n" {
			t.Errorf("%s is on %s", s.path, got)
		}
	}

	check(t, m.WriteFile(ctx, ConfigFile, "kept"))
	check(t, m.WriteFile(ctx, "/run/note", "lost"))
	cgroups := m.boot.Load().top
	sleeper := must(m.Start("unshare", "--net", "sleep", "infinity"))(t)
	check(t, m.PowerOff())
	<-sleeper.Done()
	for _, c := range cgroups {
		if len(c.tree()) > 0 {
			t.Errorf("%s is left", c.dir)
		}
	}
	check(t, m.PowerOn(ctx))
	if got := must(m.Shell(ctx, "cat "+ConfigFile+"; test ! -e /run/note; "+container))(t); got != "kepthello\n" {
		t.Errorf("after a loss of power the machine says %q", got)
	}
}

func TestKilledOwnerLeavesNoCgroup(t *testing.T) {
	const role = "PODLAB_OWNER"
	if os.Getenv(role) != "" {
		ForTest(t, noDrover, 1)
		fmt.Println(os.Getenv(prefixVariable))
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	ForTest(t, noDrover, 0) // or skip
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), role+"=1", prefixVariable+"=", "TMPDIR="+t.TempDir())
	must(owner.StdinPipe())(t)
	output := bufio.NewReader(must(owner.StdoutPipe())(t))
	check(t, owner.Start())
	prefix := strings.TrimSpace(must(output.ReadString('\n'))(t))
	parents := must(parentCgroups())(t)
	gone := func() error {
		for _, c := range parents {
			if left := must(filepath.Glob(filepath.Join(c.dir, prefix+"*")))(t); len(left) > 0 {
				return fmt.Errorf("%v is there", left)
			}
		}
		return nil
	}
	if gone() == nil {
		t.Errorf("the owner has no cgroup; it said %q", prefix)
	}
	check(t, owner.Process.Kill())
	_ = owner.Wait()
	check(t, Await(t.Context(), "the janitor", gone))
}

func TestChangedSettingIsReported(t *testing.T) {
	file := filepath.Join(t.TempDir(), "panic")
	check(t, os.WriteFile(file, []byte("10\n"), 0o644))
	check(t, checkSettings([]setting{{file, "10\n"}}))
	if err := checkSettings([]setting{{file, "0\n"}}); err == nil || !strings.Contains(err.Error(), "from 0 to 10") {
		t.Errorf("got %v", err)
	}
}
