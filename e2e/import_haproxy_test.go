package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/cluster"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

func TestImportedHAProxyRulesActAlike(t *testing.T) {
	for _, name := range []string{"web.cfg", "tcp.cfg"} {
		t.Run(name, func(t *testing.T) { compareWithHAProxy(t, filepath.Join("testdata/haproxy", name)) })
	}
}

func TestImportedHAProxyCorpusActsAlike(t *testing.T) {
	dir := cmp.Or(os.Getenv("DROVER_CORPUS"), "../../shared/corpus")
	files, _ := filepath.Glob(dir + "/haproxy/*/*") // the pattern is sound
	if len(files) == 0 {
		t.Skipf("SKIPPED: %s has no haproxy/; set DROVER_CORPUS to the folder that holds it", dir)
	}
	for _, path := range append(files, dir+"/reference/okd-vsphere/haproxy.cfg") {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) { compareWithHAProxy(t, path) })
	}
}

// layout is what a lab must have for a haproxy.cfg. It is read without the importer.
type layout struct {
	text           string // the file, made fit for a lab
	hosts          string // /etc/hosts
	binds, servers []netip.AddrPort
	requests       []string
}

func (*layout) ips(all []netip.AddrPort) (ips []netip.Addr) {
	for _, at := range all {
		if ip := at.Addr(); !ip.IsUnspecified() && !ip.IsLoopback() && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

var (
	// outsideTheLab would write files on the machine, or reach its syslog.
	outsideTheLab = regexp.MustCompile(`(?m)^\s*(chroot|pidfile|user|group|daemon|stats\s+socket|maxconn|log\s+/\S+|ssl-default-\w+-ciphers\s+PROFILE)\b.*$`)
	certificates  = regexp.MustCompile(`\scrt(-list)?\s+\S+`)
	headings      = regexp.MustCompile(`(?m)^\s*(frontend|listen|backend)\s`)
	bindLines     = regexp.MustCompile(`(?m)^\s*bind\s+"?(\S*):(\d+|\$\{PORT\})(?:-(\d+))?`)
	serverLines   = regexp.MustCompile(`(?m)^\s*server\s+\S+\s+([^\s:]+)(?::(\+?\d+))?(?:[^#\n]*\sport\s+(\d+))?`)
	statsPage     = regexp.MustCompile(`(?m)^\s*stats\s+(uri|enable)`)
	hostNames     = regexp.MustCompile(`(?m)^\s*acl\s.*-i\s+([a-z0-9.]+\.com)\s*$`)
	requestLines  = regexp.MustCompile(`(?m)^#> (.*)$`)
)

func readLayout(text, dir string) *layout {
	text = certificates.ReplaceAllString(outsideTheLab.ReplaceAllString(text, ""), " crt "+dir+"/site.pem") + "\n"
	l := &layout{text: strings.ReplaceAll(text, "(hosts.map", "("+dir+"/hosts.map"), hosts: "127.0.0.1 localhost\n"}
	port := func(text string) uint16 {
		n, _ := strconv.Atoi(strings.Replace(text, "${PORT}", "443", 1))
		return uint16(n)
	}
	for _, section := range headings.Split(text, -1) {
		for _, m := range bindLines.FindAllStringSubmatch(section, -1) {
			ip, err := netip.ParseAddr(m[1])
			if err != nil {
				ip = netip.IPv4Unspecified()
			}
			for p := port(m[2]); p <= port(cmp.Or(m[3], m[2])) && !statsPage.MatchString(section); p++ {
				l.binds = append(l.binds, netip.AddrPortFrom(ip, p))
			}
			if statsPage.MatchString(section) && !ip.IsUnspecified() {
				l.binds = append(l.binds, netip.AddrPortFrom(ip, 0)) // only the address is needed
			}
		}
	}
	named := map[string]netip.Addr{}
	for _, m := range serverLines.FindAllStringSubmatch(text, -1) {
		ip, err := netip.ParseAddr(m[1])
		if err != nil && !named[m[1]].IsValid() {
			named[m[1]] = netip.AddrFrom4([4]byte{172, 31, 0, byte(len(named) + 1)})
			l.hosts += fmt.Sprintln(named[m[1]], m[1])
		}
		ports := []uint16{port(m[2]), port(m[3])}
		for _, bind := range l.binds {
			if m[2] == "" || m[2][0] == '+' {
				ports = append(ports, bind.Port()+port(m[2]))
			}
		}
		for _, p := range ports {
			if at := netip.AddrPortFrom(cmp.Or(ip, named[m[1]]), p); p != 0 && !slices.Contains(l.servers, at) {
				l.servers = append(l.servers, at)
			}
		}
	}
	for _, m := range requestLines.FindAllStringSubmatch(text, -1) {
		l.requests = append(l.requests, m[1])
	}
	if l.requests == nil {
		l.requests = []string{"GET http://any.example/a?b X-Forwarded-For:192.0.2.1", "POST https://any.example/", "GET h2://any.example/", "GET https://192.0.2.1/"}
		for _, m := range hostNames.FindAllStringSubmatch(text, -1) {
			l.requests = append(l.requests, "GET https://"+m[1]+"/", "GET https://"+m[1]+":443/")
		}
	}
	return l
}

// compareWithHAProxy runs HAProxy on a file and drover on its import, in like labs,
// and sends both each request from as many clients.
func compareWithHAProxy(t *testing.T, path string) {
	t.Parallel()
	labtest.Need(t, "haproxy", "ip")
	original, err := os.ReadFile(path)
	must(t, err)
	if strings.Contains(string(original), "mysql-check") {
		t.Skip("the lab's backends do not speak MySQL")
	}
	dir, identity := t.TempDir(), pki.NewAuthority("ca").Issue("any.example")
	site, file := readLayout(string(original), dir), filepath.Join(dir, "haproxy.cfg")
	hostMap, err := os.ReadFile("testdata/haproxy/hosts.map")
	must(t, err)
	for name, data := range map[string][]byte{"haproxy.cfg": []byte(site.text), "site.pem": identity.PEM(), "hosts.map": hostMap} {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	theirs := newTwin(t, site, identity.Certificate)
	if _, err := theirs.balancer.Host.Run(exec.Command("haproxy", "-c", "-f", file)); err != nil && !strings.HasPrefix(path, "testdata") {
		t.Skipf("this HAProxy refuses the file: %v", err)
	}
	theirs.balancer.Start("haproxy", "-db", "-n", "500", "-f", file)

	ours := newTwin(t, site, identity.Certificate)
	var report strings.Builder
	importer := exec.Command(binary(), "import", "--nodes", ours.balancer.IP().String(), file)
	importer.Stderr = &report
	imported, err := importer.Output()
	if err != nil {
		t.Fatalf("import: %v\n%s", err, &report)
	}
	node, err := cluster.Install(ours.balancer.Host, binary(), string(imported), strings.Repeat("secret", 8))
	must(t, err)
	cfg, _, err := config.Load(node.ConfigFile(), "")
	must(t, err)
	must(t, node.Start())

	reached := 0
	for _, bind := range site.binds {
		if bind.Port() == 0 || bind.Addr().IsLoopback() {
			continue
		}
		theirs.awaitListener(t, bind.Port())
		ours.awaitListener(t, bind.Port())
		inTurn, clients := takesTurns(cfg, bind.Port()), 12
		if !inTurn {
			clients = 64 // for a hash to reach every backend
		}
		for _, request := range site.requests {
			want := agree(t, theirs, ours, inTurn, func(w *twin) map[string]int { return w.tally(bind, request, clients) })
			if t.Failed() {
				t.Fatalf("that was %s to %s, with\n%s", request, bind, imported)
			}
			for outcome := range want {
				reached += strings.Count(outcome, ", tls ")
			}
		}
	}
	t.Logf("%d outcomes came from backends", reached)
	if reached == 0 {
		t.Error("no request reached a backend")
	}
}

// takesTurns reports whether the backends' shares must be alike, but for the one that has the first turn.
func takesTurns(cfg *config.Config, port uint16) bool {
	for _, b := range cfg.Balancers {
		if slices.ContainsFunc(b.Listen, func(l config.Listen) bool { return l.Addr.Port() == port }) {
			return !slices.ContainsFunc(b.Pools(), func(p config.Balancer) bool { return p.Balance != config.RoundRobin })
		}
	}
	return true
}

func (w *twin) awaitListener(t *testing.T, port uint16) {
	labtest.Eventually(t, fmt.Sprint("port ", port, " is open"), func() bool {
		return strings.Contains(w.balancer.Run("ss", "-Hltn", fmt.Sprintf("sport = :%d", port)), "LISTEN")
	})
}

// tally counts a request's outcomes. It stops early if no backend has a part in them.
func (w *twin) tally(to netip.AddrPort, request string, clients int) map[string]int {
	counts := map[string]int{}
	for n := range clients {
		outcome := w.ask(to, request, n)
		counts[outcome]++
		if n == 1 && len(counts) == 1 && !strings.Contains(outcome, ", tls ") {
			break
		}
	}
	return counts
}

// agree tries again while they differ: checks take a moment, and a busy machine upsets turns.
func agree(t *testing.T, theirs, ours *twin, inTurn bool, tally func(*twin) map[string]int) map[string]int {
	t.Helper()
	for deadline := time.Now().Add(labtest.Patience); ; time.Sleep(100 * time.Millisecond) {
		want, got := tally(theirs), tally(ours)
		if maps.EqualFunc(want, got, func(a, b int) bool { return max(a-b, b-a) <= 1 || !inTurn }) {
			return want
		}
		if time.Now().After(deadline) {
			t.Errorf("HAProxy: %v\n\ndrover: %v", want, got)
			return nil
		}
	}
}
