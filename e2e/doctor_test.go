package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

// A fault is one way to break a lab, and the one cause that the doctor must name.
type fault struct {
	name string
	// cause breaks the lab, and returns what mends it, if a later fault needs that.
	cause  func(h *herd) (mend func())
	config string // on n1, while no node runs
	via    string // a command line in front of drover's
	code   string
	nodes  string
	words  []string // in the message, the advice or the commands
}

func filter(n *node, hook, rule string) (mend func()) {
	n.Nft(fmt.Sprintf("table inet wall { chain door { type filter hook %s priority 0; %s; }; }", hook, rule))
	return func() { n.Nft("delete table inet wall") }
}

func walled(i int, hook, rule string) func(*herd) func() {
	return func(h *herd) func() { return filter(h.nodes[i], hook, rule) }
}

func withMTU(i, mtu int) func(*herd) func() {
	return func(h *herd) func() {
		h.nodes[i].Run("ip", "link", "set", "eth0", "mtu", fmt.Sprint(mtu))
		return func() { h.nodes[i].Run("ip", "link", "set", "eth0", "mtu", "1500") }
	}
}

func squatting(prefix string) func(*herd) func() {
	return func(h *herd) func() {
		h.client.AddAddress(prefix)
		return func() { h.client.Run("ip", "address", "del", prefix, "dev", "eth0") }
	}
}

// diagnose runs the doctor, and holds its exit status to its findings.
func (n *node) diagnose(via string, hosts ...string) (d api.Diagnosis) {
	n.t.Helper()
	args := slices.Concat(strings.Fields(via), []string{binary(), "doctor", "--json", "--config", n.drover.ConfigFile(), "--data", n.drover.DataDir()}, hosts)
	cmd := exec.CommandContext(patiently(n.t), args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "DOCKER_HOST=unix://"+n.Dir()+"/no-engine.sock")
	out, err := n.Host.Host.Run(cmd)
	if broken := json.Unmarshal([]byte(out), &d); broken != nil {
		n.t.Fatalf("the doctor printed %q: %v", out, errors.Join(err, broken))
	}
	if sick := slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Severity == notice.SeverityProblem }); sick != (err != nil) {
		n.t.Fatalf("the doctor ended with %v, and found %+v", err, d.Findings)
	}
	return d
}

// causes leaves out notes, what only repeats the status, and what depends on the test machine's disk.
func causes(d api.Diagnosis) []api.Finding {
	return slices.DeleteFunc(slices.Clone(d.Findings), func(f api.Finding) bool {
		return f.Severity == notice.SeverityNote || f.Severity == notice.SeverityWarning && (f.Topic == "status" || f.Topic == "disk")
	})
}

// names waits until the doctor on n1 finds the fault's cause and no other.
func (h *herd) names(f fault) api.Finding {
	h.t.Helper()
	var found []api.Finding
	for ctx := patiently(h.t); ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		found = causes(h.nodes[0].diagnose(f.via))
		if len(found) == 0 && f.code == "" {
			return api.Finding{}
		}
		if len(found) == 1 && found[0].Code == f.code && strings.Join(found[0].Nodes, " ") == f.nodes &&
			!slices.ContainsFunc(f.words, func(word string) bool { return !strings.Contains(fmt.Sprint(found[0]), word) }) {
			h.t.Logf("%s: %s %v: %s", f.name, f.code, found[0].Nodes, found[0].Message)
			return found[0]
		}
		h.t.Logf("%s: not yet: %+v", f.name, found)
	}
	h.t.Fatalf("%s: want only %s on %q with %q, found %+v", f.name, f.code, f.nodes, f.words, found)
	return api.Finding{}
}

func (h *herd) treat(faults ...fault) {
	h.t.Helper()
	for _, f := range faults {
		var mend func()
		if f.cause != nil {
			mend = f.cause(h)
		}
		if !h.nodes[0].drover.Alive() {
			must(h.t, h.nodes[0].drover.Configure(h.render(cmp.Or(f.config, h.plan.config))))
		}
		h.names(f)
		if mend != nil {
			mend()
		}
	}
}

const withRouter = `addresses:
  front: 198.51.100.100
  legacy: {ip: 198.51.100.102, vrrp: {id: 60, version: 3, multicast: true, interval: 100ms}}` + webBalancer

func TestDoctorOnARunningCluster(t *testing.T) {
	h := prepare(t, plan{config: withRouter})
	h.start()
	h.awaitStore(3, 0)
	h.settle()
	unnoticed := h.calm()
	h.names(fault{name: "health"})
	d := h.nodes[1].diagnose("")
	for _, topic := range []string{"capabilities", "ports", "addresses", "paths", "MTU", "clocks"} {
		if !slices.Contains(d.Passed, topic) || len(d.Examined) != 3 {
			t.Errorf("%s has not passed on three nodes: %+v", topic, d)
		}
	}
	unnoticed()

	h.treat(
		fault{name: "heartbeats dropped", cause: walled(1, "input", "udp dport 7640 drop"), code: "firewall-in", nodes: "n2",
			words: []string{"heartbeats (7640/udp) from n1 and n3", "firewall-cmd --permanent --add-port=7640/udp", "ufw allow 7640/udp"}},
		fault{name: "gossip rejected from one node", cause: walled(2, "input", "ip saddr 198.51.100.12 meta l4proto {tcp, udp} th dport 7641 reject"),
			code: "firewall-in", nodes: "n3", words: []string{"gossip (7641/udp) and gossip (7641/tcp) from n2"}},
		fault{name: "VRRP dropped", cause: walled(1, "input", "meta l4proto 112 drop"), code: "firewall-in", nodes: "n2",
			words: []string{"VRRP", "--add-protocol=vrrp"}},
		fault{name: "heartbeats kept in", cause: walled(2, "output", "udp dport 7640 drop"), code: "firewall-out", nodes: "n3",
			words: []string{"heartbeats", "ufw allow out 7640/udp", "nft insert rule inet wall door udp dport 7640 accept"}},
		fault{name: "clients turned away", cause: walled(2, "input", "tcp dport 80 ip saddr != 127.0.0.1 reject with tcp reset"), code: "firewall-in", nodes: "n3",
			words: []string{"clients (80/tcp)"}},
		fault{name: "replies dropped", cause: walled(2, "output", "tcp sport 80 ip daddr 198.51.100.12 drop"), code: "replies-blocked", nodes: "n3", words: []string{"from n2"}},
		fault{name: "a filter on the switch", code: "network-blocks", nodes: "n3", words: []string{"heartbeats", "from n2"}, cause: func(h *herd) func() {
			h.Switch.Nft("table bridge acl { chain ports { type filter hook forward priority 0; ip saddr 198.51.100.12 ip daddr 198.51.100.13 udp dport 7640 drop; }; }")
			return func() { h.Switch.Nft("delete table bridge acl") }
		}},
		fault{name: "a small MTU", cause: withMTU(2, 1400), code: "mtu", nodes: "n3", words: []string{"1500 bytes are lost", "1400 arrive"}},
		fault{name: "a stranger on the address", cause: squatting("198.51.100.100/24"), code: "address-in-use", words: []string{h.client.MAC().String()}},
	)

	// The command that the doctor gives is the cure.
	filter(h.nodes[0], "input", "tcp dport 7643 tcp flags syn / syn,ack reject with tcp reset")
	found := h.names(fault{name: "etcd refused", code: "firewall-in", nodes: "n1", words: []string{"etcd (7643/tcp) from n2 and n3"}})
	cure := slices.IndexFunc(found.Commands, func(r api.Remedy) bool { return r.Tool == "nftables" })
	if cure < 0 {
		t.Fatalf("no command for nftables in %v", found.Commands)
	}
	h.nodes[0].Run("sh", "-c", found.Commands[cure].Command)
	h.names(fault{name: "cured"})
	if text := h.nodes[0].cli("doctor"); !strings.Contains(text, "Examined: n1, n2, n3\n") || !strings.Contains(text, "0 problems") {
		t.Errorf("the doctor says:\n%s", text)
	}

	h.backend.Close()
	h.names(fault{name: "no backend", code: "backends-down", words: []string{"every backend of web", "refused"}})
}

// These nodes talk over IPv6.
func TestDoctorOnNodesThatDoNotJoin(t *testing.T) {
	h := prepare(t, plan{config: oneAddress})
	render := func(config string) string {
		return strings.Replace(h.render(config), "198.51.100.1", "2001:db8::1", len(h.nodes))
	}
	for _, n := range h.nodes {
		n.install(render(oneAddress), secret)
	}
	n3 := h.nodes[2]
	h.nodes[0].start()
	h.nodes[1].start()
	h.settle(h.nodes[:2]...)
	h.names(fault{name: "not started", code: "not-running", nodes: "2001:db8::13"})

	// With no address, it is no rival for the others'.
	n3.install(render(""), "another secret, which is long enough too")
	n3.start()
	h.names(fault{name: "another secret", code: "wrong-secret", nodes: "2001:db8::13"})
	n3.stop()
	n3.PowerOff()
	h.names(fault{name: "no power", code: "node-unreachable", nodes: "2001:db8::13", words: []string{"from n1 and n2", "NDP"}})

	// A machine that has yet to start gets the running nodes' help.
	n3.PowerOn()
	n3.install(render(oneAddress), secret)
	filter(n3, "input", "udp dport 7640 drop")
	if found := causes(n3.diagnose("")); len(found) != 1 || found[0].Code != "firewall-in" || found[0].Nodes[0] != "n3" {
		t.Errorf("n3 finds %+v, not its own firewall", found)
	}
}

func TestDoctorBeforeTheFirstStart(t *testing.T) {
	labtest.Need(t, "setpriv")
	h := prepare(t, plan{config: oneAddress, size: 1})
	n1 := h.nodes[0]
	occupy := func(network, address string) func(*herd) func() {
		return func(*herd) func() {
			if network == "udp" {
				socket := n1.ListenPacket(network, address)
				return func() { must(t, socket.Close()) }
			}
			socket := n1.Listen(network, address)
			return func() { must(t, socket.Close()) }
		}
	}
	me := fmt.Sprintf("(process %d)", os.Getpid())
	h.treat(
		fault{name: "health"},
		fault{name: "a slip in the config", config: "adresses: {}", code: "config-invalid", nodes: "n1", words: []string{`did you mean "addresses"`}},
		fault{name: "no CAP_NET_ADMIN", via: "setpriv --bounding-set -net_admin --inh-caps -net_admin", code: "capability-missing", nodes: "n1", words: []string{"CAP_NET_ADMIN"}},
		fault{name: "no CAP_NET_RAW", via: "setpriv --bounding-set -net_raw --inh-caps -net_raw", code: "capability-missing", nodes: "n1", words: []string{"CAP_NET_RAW"}},
		fault{name: "no CAP_BPF", via: "setpriv --bounding-set -bpf,-sys_admin --inh-caps -bpf,-sys_admin", code: "capability-missing", nodes: "n1",
			config: "addresses: {front: 198.51.100.100}\nbalancers: {web: {listen: front:80, path: kernel, backends: [$WEB]}}", words: []string{"lacks CAP_BPF for the kernel path"}},
		fault{name: "the heartbeat port taken", cause: occupy("udp", ":7640"), code: "port-taken", nodes: "n1", words: []string{"7640/udp", me}},
		fault{name: "a balancer's port taken", cause: occupy("tcp", "127.0.0.1:8000"), config: `balancers: {web: {listen: ":8000", backends: [$WEB]}}`,
			code: "port-taken", nodes: "n1", words: []string{"the balancer web", me}},
		fault{name: "a shared port", cause: occupy("tcp", ":8080"), config: `addresses: {front: 198.51.100.100}
balancers: {web: {listen: "front:8080", backends: [$WEB]}}`},
		fault{name: "a stub resolver beside DNS", cause: occupy("udp", "127.0.0.53:53"), config: `dns: {listen: ":53", zones: {lab.example: }}`},
		fault{name: "a stranger on the address", cause: squatting("198.51.100.100/24"), code: "address-in-use", words: []string{h.client.MAC().String()}},
		fault{name: "a stranger on an IPv6 address", cause: squatting("2001:db8::100/64"), config: dualStack, code: "address-in-use", words: []string{"2001:db8::100"}},
		fault{name: "an address outside every subnet", config: "addresses: {front: 203.0.113.7}", code: "address-outside", nodes: "n1", words: []string{"198.51.100.0/24"}},
		fault{name: "no such interface", config: "addresses: {front: {ip: 203.0.113.7, interface: eno1}}", code: "interface-missing", nodes: "n1", words: []string{"eno1"}},
		fault{name: "no such hook", config: "addresses: {front: {ip: 198.51.100.100, notify: [/opt/tell]}}", code: "program-missing", nodes: "n1", words: []string{"addresses.front.notify"}},
		fault{name: "no container engine", config: "services: {app: {image: app}}", code: "engine-missing", nodes: "n1", words: []string{"podman.socket"}},
		fault{name: "a router's adverts dropped", config: "addresses: {front: {ip: 198.51.100.100, vrrp: {id: 60, version: 3, multicast: true, interval: 200ms}}}",
			code: "firewall-in", nodes: "n1", words: []string{"VRRP", "the router at " + h.client.IP().String()}, cause: func(*herd) func() {
				router, open := h.client.ListenPacket("ip4:112", h.client.IP().String()), filter(n1, "input", "meta l4proto 112 drop")
				go func() {
					for err := error(nil); err == nil; time.Sleep(50 * time.Millisecond) {
						_, err = router.WriteTo([]byte{0x31, 60, 100, 1, 0, 20, 0, 0, 198, 51, 100, 100}, &net.IPAddr{IP: net.IPv4(224, 0, 0, 18)})
					}
				}()
				return func() { open(); must(t, router.Close()) }
			}},
		fault{name: "the address set by hand", code: "address-static", nodes: "n1", cause: func(*herd) func() {
			n1.AddAddress("198.51.100.100/24")
			return func() { n1.RemoveAddress(front) }
		}},
		fault{name: "a pulled cable", code: "link-down", nodes: "n1", cause: func(*herd) func() { n1.Unplug(); return n1.Plug }},
		fault{name: "a full disk", code: "disk-full", nodes: "n1", cause: func(*herd) func() {
			must(t, os.Mkdir(n1.drover.DataDir(), 0o700))
			must(t, syscall.Mount("tmpfs", n1.drover.DataDir(), "tmpfs", 0, "size=4k"))
			t.Cleanup(func() { _ = syscall.Unmount(n1.drover.DataDir(), syscall.MNT_DETACH) })
			must(t, os.WriteFile(n1.drover.DataDir()+"/ballast", make([]byte, 4096), 0o600))
			n1.PowerOff() // to see the mount
			n1.PowerOn()
			return func() { must(t, syscall.Mount("", n1.drover.DataDir(), "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "")) }
		}},
		fault{name: "a read-only disk", code: "disk-unwritable", nodes: "n1", words: []string{"read-only"}},
	)
}

func TestDoctorWithNoDroverAnywhere(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 2})
	n2 := h.nodes[1].IP().String()
	h.nodes[1].Sysctl("net/ipv4/icmp_ratelimit", "0") // or each run would wait for the ICMP errors that the last one used up
	h.treat(
		fault{name: "health"},
		fault{name: "a firewall like firewalld's", cause: walled(1, "input", "reject with icmpx admin-prohibited"), code: "port-blocked", nodes: n2,
			words: []string{"--add-port=7640/udp --add-port=7641/udp --add-port=7641/tcp --add-port=7642/tcp --add-port=7643/tcp --add-port=80/tcp"}},
		fault{name: "etcd rejected", cause: walled(1, "input", "tcp dport 7643 reject"), code: "port-blocked", nodes: n2, words: []string{"stops etcd (7643/tcp) from n1"}},
		fault{name: "heartbeats dropped", cause: walled(1, "input", "udp dport 7640 drop"), code: "port-blocked", nodes: n2, words: []string{"stops heartbeats (7640/udp) from n1"}},
	)
}
