package child

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Keeper wants the main thread.
func init() { runtime.LockOSThread() }

// inheritedFD is where the keeper's parent has left the secret open.
const inheritedFD = 40

// findings are what a confined child can tell about itself.
type findings struct {
	PID       int
	Can       map[string]bool
	Variables []string
	Authority string
}

// playConfinement is a keeper that confines one child, or that child. The child writes
// its findings, and both then wait to be killed.
func playConfinement(role string) {
	dir := os.Args[1]
	secret, socket := filepath.Join(dir, "etc/secret"), filepath.Join(dir, "control.sock")
	check := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, role, err)
			os.Exit(1)
		}
	}
	if role == "keeper" {
		_, _ = os.Stdin.Read(make([]byte, 1)) // the test replaces the binary meanwhile
		syscall.Umask(0o077)
		_, err := net.Listen("unix", socket)
		check(err)
		check(os.Chdir(filepath.Dir(secret)))
		cmd, _, err := Command(Self, unix.SOCK_STREAM, dir)
		check(err)
		Confinement{Role: Web, Capabilities: []int{unix.CAP_NET_RAW}, Private: []string{secret}}.Apply(cmd)
		cmd.Env = append(cmd.Env, roleVariable+"=confined")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		check(cmd.Run())
	}
	_, err := Keeper()
	check(err)
	reads := func(path string) bool {
		_, err := os.ReadFile(path)
		return err == nil
	}
	_, errDial := net.Dial("unix", socket)
	_, errInherited := unix.Pread(inheritedFD, make([]byte, 1), 0)
	_, errTerminal := unix.IoctlGetInt(unix.Stderr, unix.TIOCGPGRP) // only of a controlling one
	authority, _ := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	check(json.NewEncoder(os.Stdout).Encode(findings{
		PID: os.Getpid(), Variables: os.Environ(), Authority: string(authority),
		Can: map[string]bool{
			"read the secret":                reads(secret) || reads("secret"),
			"read it through its keeper":     reads(fmt.Sprintf("/proc/%d/root%s", os.Getppid(), secret)),
			"read its keeper's environment":  reads(fmt.Sprintf("/proc/%d/environ", os.Getppid())),
			"reach the control socket":       errDial == nil,
			"read what its keeper inherited": errInherited == nil,
			"control its keeper's terminal":  errTerminal == nil,
			"write a file":                   os.WriteFile(filepath.Join(dir, "new"), nil, 0o600) == nil,
			"read another file":              reads(filepath.Join(dir, "other")),
			"not read /etc/hosts":            !reads("/etc/hosts") || Outdated(),
		},
	}))
	time.Sleep(time.Hour)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openFolder has a secret and another file that all may read, and a copy of this binary.
func openFolder(t *testing.T, binaryMode os.FileMode) (dir, binary string) {
	dir, err := os.MkdirTemp("/tmp", "drover-confine") //nolint:usetesting // other users must reach it
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	binary = filepath.Join(dir, "bin/drover")
	must(t, os.Chmod(dir, 0o777))
	must(t, os.Mkdir(filepath.Join(dir, "etc"), 0o755))
	must(t, os.Mkdir(filepath.Dir(binary), binaryMode))
	must(t, os.WriteFile(filepath.Join(dir, "etc/secret"), []byte("secret"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "other"), []byte("other"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "etc/ca.pem"), []byte("authority"), 0o644))
	must(t, exec.Command("install", "-m", fmt.Sprintf("%o", binaryMode), fmt.Sprintf("/proc/%d/exe", os.Getpid()), binary).Run())
	return dir, binary
}

// openTerminal returns one whose output goes to this process's standard error.
func openTerminal(t *testing.T) *os.File {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { screen.Close() })
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { terminal.Close() })
	go func() { _, _ = io.Copy(os.Stderr, screen) }() // it ends with the terminal
	return terminal
}

func TestAConfinedChildHasNothingButWhatItIsGiven(t *testing.T) {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
		t.Skip("the kernel has no Landlock")
	}
	const own, raw, none = "1895825409", "0000000000002000", "0000000000000000"
	only := func(capabilities string) []string {
		return []string{"setpriv", "--inh-caps=-all", "--bounding-set=-all," + capabilities}
	}
	for name, machine := range map[string]struct {
		wrapper               []string
		binaryMode            os.FileMode
		user, given, bounding string
	}{
		"root":                                 {[]string{"setpriv", "--groups=4,6"}, 0o700, own, raw, raw},
		"a container":                          {only("+setuid,+setgid,+setpcap,+kill,+net_raw"), 0o755, own, raw, raw},
		"a container that cannot change users": {only("+net_admin,+net_raw"), 0o755, "0", raw, "0000000000003000"},
		"a single ID":                          {[]string{"unshare", "--map-root-user"}, 0o700, "0", raw, raw},
		"another user":                         {[]string{"setpriv", "--reuid=1234", "--regid=1234", "--clear-groups", "--bounding-set=-all"}, 0o755, "1234", none, none},
	} {
		t.Run(name, func(t *testing.T) {
			if os.Geteuid() != 0 {
				t.Skip("making the machine takes root")
			}
			t.Parallel()
			dir, binary := openFolder(t, machine.binaryMode)
			keeper := exec.Command(machine.wrapper[0], append(machine.wrapper[1:], binary, dir)...)
			keeper.Env = []string{roleVariable + "=keeper", "PASSWORD=x", "SSL_CERT_FILE=" + filepath.Join(dir, "etc/ca.pem")}
			secret, err := os.Open(filepath.Join(dir, "etc/secret"))
			must(t, err)
			defer secret.Close()
			keeper.ExtraFiles = append(make([]*os.File, inheritedFD-socketFD), secret)
			keeper.Stderr = openTerminal(t)
			keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: unix.Stderr}
			input, err := keeper.StdinPipe()
			must(t, err)
			output, err := keeper.StdoutPipe()
			must(t, err)
			must(t, keeper.Start())
			defer func() {
				_ = keeper.Process.Kill()
				_ = keeper.Wait()
			}()
			eventually(t, "the keeper runs", func() bool {
				running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", keeper.Process.Pid))
				return running == binary
			})
			must(t, os.Remove(binary))
			input.Close()

			var found findings
			must(t, json.NewDecoder(output).Decode(&found))
			for what, can := range found.Can {
				if can {
					t.Errorf("it can %s", what)
				}
			}
			if strings.Contains(fmt.Sprint(found.Variables), "PASSWORD") || found.Authority != "authority" {
				t.Errorf("its environment is %q, and its authority %q", found.Variables, found.Authority)
			}
			ids := strings.TrimSpace(strings.Repeat(machine.user+" ", 4))
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", found.PID))
			for _, thread := range threads {
				status := readStatus(thread)
				for field, want := range map[string]string{
					"Uid": ids, "Gid": ids, "NoNewPrivs": "1", "CapPrm": machine.given, "CapEff": machine.given, "CapBnd": machine.bounding,
				} {
					if status[field] != want {
						t.Errorf("%s has %s %q, want %q", thread, field, status[field], want)
					}
				}
				if machine.user == own && status["Groups"] != "" {
					t.Errorf("it is in the groups %s", status["Groups"])
				}
			}
			if len(threads) < 2 {
				t.Errorf("its threads are %v", threads)
			}

			must(t, keeper.Process.Kill())
			eventually(t, "it dies with its keeper", func() bool {
				state := readStatus(fmt.Sprintf("/proc/%d/status", found.PID))["State"]
				return state == "" || strings.HasPrefix(state, "Z")
			})
		})
	}
}

func readStatus(path string) map[string]string {
	fields := map[string]string{}
	text, _ := os.ReadFile(path)
	for lines := bufio.NewScanner(strings.NewReader(string(text))); lines.Scan(); {
		name, value, _ := strings.Cut(lines.Text(), ":")
		fields[name] = strings.Join(strings.Fields(value), " ")
	}
	return fields
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func TestAChildIsOutdatedOnceItCanReadAPrivateFile(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	_, order, _ := strings.Cut(confineOrder{Confinement: Confinement{Private: []string{filepath.Dir(secret), secret}}}.variable(), "=")
	t.Setenv(confineVariable, order)
	before := Outdated()
	must(t, os.WriteFile(secret, nil, 0o600))
	if before || !Outdated() {
		t.Errorf("it is outdated before (%v), or not after", before)
	}
}
