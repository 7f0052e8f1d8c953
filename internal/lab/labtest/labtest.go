// Package labtest is package lab for tests: its methods fail the test in place
// of returning an error, and everything is cleaned up when the test ends. The
// embedded lab types offer the forms that return errors.
package labtest

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/lab"
)

// Patience is how long a test waits for something that should happen. It is
// generous, since only a failing test uses it up.
const Patience = 30 * time.Second

// logTail is how many lines of each log a failed test shows.
const logTail = 100

// Lab is a lab that belongs to a test.
type Lab struct {
	*lab.Lab
	Switch *Host

	t     testing.TB
	hosts map[*lab.Host]*Host
}

// New makes an empty lab. Without the privilege for that, it skips the test, or
// fails it if CI is "true". A failed test shows the logs of the lab's programs;
// with LAB_KEEP set, the lab's folder is kept too.
func New(t testing.TB) *Lab {
	t.Helper()
	// Not t.TempDir: the path of a Unix socket must stay within 108 bytes.
	dir, err := os.MkdirTemp("", "lab")
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			showLogs(t, dir)
		}
		if os.Getenv("LAB_KEEP") != "" {
			t.Logf("kept %s", dir)
		} else if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	inner, err := lab.New(dir)
	if errors.Is(err, fs.ErrPermission) {
		Unavailable(t, "network namespaces need root; run scripts/test: "+err.Error())
	}
	check(t, err)
	t.Cleanup(func() {
		if err := inner.Close(); err != nil {
			t.Error(err)
		}
	})
	l := &Lab{Lab: inner, t: t, hosts: map[*lab.Host]*Host{}}
	l.Switch = l.wrap(inner.Switch, nil)
	return l
}

// Unavailable skips a test that this machine cannot run, or fails it if CI is
// "true", where a skip would go unnoticed.
func Unavailable(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip("SKIPPED: " + why)
}

// Need calls Unavailable unless all the programs are installed.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Unavailable(t, program+" is not installed; run scripts/test")
		}
	}
}

// Eventually polls until ok is true, and fails the test after Patience.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", Patience, what)
		}
	}
}

// Consistently polls for d, and fails the test if ok is ever false.
func Consistently(t testing.TB, d time.Duration, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); time.Since(start) < d; time.Sleep(20 * time.Millisecond) {
		if !ok() {
			t.Fatalf("no longer true after %s: %s", time.Since(start).Round(time.Millisecond), what)
		}
	}
}

// AddHost adds a host to the first LAN: 198.51.100.11 and 2001:db8::11, then 12, ...
func (l *Lab) AddHost(name string) *Host {
	l.t.Helper()
	return l.wrap(l.Lab.AddHost(name))
}

// AddHostOn adds a host to another LAN.
func (l *Lab) AddHostOn(lan *lab.LAN, name string) *Host {
	l.t.Helper()
	return l.wrap(lan.AddHost(name))
}

// AddLAN adds a network, such as "203.0.113.0/24" and "2001:db8:1::/64".
func (l *Lab) AddLAN(ipv4, ipv6 string) *lab.LAN {
	l.t.Helper()
	lan, err := l.Lab.AddLAN(netip.MustParsePrefix(ipv4), netip.MustParsePrefix(ipv6))
	check(l.t, err)
	return lan
}

// AddRouter adds the default router of the LANs.
func (l *Lab) AddRouter(name string, lans ...*lab.LAN) *Host {
	l.t.Helper()
	return l.wrap(l.Lab.AddRouter(name, lans...))
}

// Holders lists the hosts that have ip.
func (l *Lab) Holders(ip netip.Addr) []*Host {
	l.t.Helper()
	inner, err := l.Lab.Holders(ip)
	check(l.t, err)
	var holders []*Host
	for _, h := range inner {
		holders = append(holders, l.hosts[h])
	}
	return holders
}

// Partition stops frames between the hosts of a and those of b.
func (l *Lab) Partition(a, b []*Host) {
	l.t.Helper()
	check(l.t, l.Lab.Partition(unwrap(a), unwrap(b)))
}

// Cut stops frames in one direction only.
func (l *Lab) Cut(from, to *Host) { l.t.Helper(); check(l.t, l.Lab.Cut(from.Host, to.Host)) }

// Heal undoes every Partition and Cut.
func (l *Lab) Heal() { l.t.Helper(); check(l.t, l.Lab.Heal()) }

func (l *Lab) wrap(h *lab.Host, err error) *Host {
	l.t.Helper()
	check(l.t, err)
	l.hosts[h] = &Host{Host: h, t: l.t}
	return l.hosts[h]
}

func unwrap(hosts []*Host) []*lab.Host {
	var inner []*lab.Host
	for _, h := range hosts {
		inner = append(inner, h.Host)
	}
	return inner
}

func showLogs(t testing.TB, dir string) {
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.log")) // the pattern is valid
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil || len(text) == 0 {
			continue
		}
		lines := strings.SplitAfter(string(text), "\n")
		t.Logf("end of %s:\n%s", strings.TrimPrefix(file, dir+"/"), strings.Join(lines[max(0, len(lines)-logTail):], ""))
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
