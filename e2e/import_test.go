package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// referenceFiles finds a set-up of other people's, which is not in the repository.
func referenceFiles(t *testing.T, name string) []string {
	dir, err := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("DROVER_CORPUS"), "../../shared/corpus"), "reference", name))
	must(t, err)
	files, _ := filepath.Glob(dir + "/*") // a bad pattern finds none
	if len(files) == 0 {
		t.Skipf("SKIPPED: %s is missing; set DROVER_CORPUS to the folder that holds reference/", dir)
	}
	return files
}

// installImport gives every node what `drover import` prints, which must have nothing unsupported.
func (h *herd) installImport(args ...string) {
	h.t.Helper()
	var report strings.Builder
	cmd := exec.CommandContext(patiently(h.t), binary(), append([]string{"import"}, args...)...)
	cmd.Stderr = &report
	config, err := cmd.Output()
	if err != nil {
		h.t.Fatalf("%v\n%s", err, &report)
	}
	for _, n := range h.nodes {
		n.install(string(config)+relaxed, secret)
	}
	h.web.Run(binary(), "check", h.nodes[0].drover.ConfigFile())
}

// elsewhere is a herd on another subnet, whose nodes have these numbers in it.
func elsewhere(t *testing.T, subnet string, numbers ...uint8) (*herd, func(name string, number uint8) *labtest.Host) {
	t.Parallel()
	h := &herd{Lab: labtest.New(t), t: t}
	lan := h.AddLAN(subnet, "2001:db8:2::/64")
	add := func(name string, number uint8) *labtest.Host {
		host := h.AddHostOn(lan, name)
		host.PowerOff()
		host.Renumber(number)
		host.PowerOn()
		return host
	}
	h.client, h.observer = h.AddHostOn(lan, "client"), h.AddHostOn(lan, "observer")
	h.web = h.client
	for i, number := range numbers {
		h.nodes = append(h.nodes, &node{Host: add(fmt.Sprint("n", i+1), number), t: t})
	}
	t.Cleanup(h.report)
	return h, add
}

func (h *herd) keepalivedWith(host *labtest.Host, file string) *lab.Process {
	labtest.Need(h.t, "keepalived")
	path := filepath.Join(h.Dir(), host.Name)
	return host.Start("keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--config-id", host.Name,
		"--use-file", filepath.Join(h.Dir(), file), "--pid", path+".pid", "--vrrp_pid", path+".vrrp.pid")
}

func (h *herd) onlyAnswers(ip netip.Addr, host *labtest.Host) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("%s alone to answer for %s", host.Name, ip), func() bool {
		return slices.Equal(h.answering(ip), []string{host.Name})
	})
}

func TestImportedOriginMastersReplaceKeepalivedAndBIND(t *testing.T) {
	files := referenceFiles(t, "origin-three-masters")
	h, _ := elsewhere(t, "192.168.2.0/24", 206, 207, 208)
	h.installImport(files...)
	shared := netip.MustParseAddr("192.168.2.205")
	for _, n := range h.nodes { // each master's own name server for the cluster's names
		server := &dns.Server{PacketConn: n.ListenPacket("udp4", ":8053"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: n.IP().AsSlice()}}
			_ = w.WriteMsg(reply)
		})}
		go func() { _ = server.ActivateAndServe() }() // until its socket closes
	}
	servedBy := func(n *node) {
		t.Helper()
		h.awaitDig(h.client, shared, "192.168.2.207", "master2.openshift.example.com")
		h.awaitDig(h.client, shared, shared.String(), "any.route.openshift.example.com", "+tcp")
		for _, name := range []string{"db.svc.cluster.local", "kubernetes.default", "x.openshift.local"} {
			h.awaitDig(h.client, shared, n.IP().String(), name)
		}
	}

	// The first master still runs keepalived, on the file that was imported.
	first := h.nodes[0]
	original, err := os.ReadFile(filepath.Join(filepath.Dir(files[0]), "keepalived.conf"))
	must(t, err)
	h.write("keepalived.conf", strings.ReplaceAll(string(original), "enp0s3", "eth0"))
	daemon := h.keepalivedWith(first.Host, "keepalived.conf")
	h.onlyAnswers(shared, first.Host)
	for _, n := range h.nodes[1:] {
		n.start()
	}
	labtest.Consistently(t, 2*aWhile, "keepalived to keep the address", func() bool { return !h.nodes[1].Has(shared) && !h.nodes[2].Has(shared) })
	must(t, daemon.Signal(syscall.SIGTERM))
	<-daemon.Done()
	first.start()
	h.settle()

	holder := h.holder(shared)
	servedBy(holder)
	holder.PowerOff()
	servedBy(h.holder(shared, h.except(holder)...))
}

func TestImportedOKDBalancerReplacesHAProxy(t *testing.T) {
	files := referenceFiles(t, "okd-vsphere")
	h, add := elsewhere(t, "172.16.1.0/24", 2)
	h.installImport(files...)
	for _, address := range []string{"172.29.0.1/24", "172.29.0.2/24"} {
		h.nodes[0].AddAddress(address)
	}
	h.client.AddAddress("172.29.0.9/24")
	var last *labtest.Host
	for name, number := range map[string]uint8{"master1": 55, "master2": 56, "master3": 57, "worker1": 157, "worker2": 156} {
		host, ports := add(name, number), []uint16{80, 443}
		if number < 100 {
			ports = []uint16{6443, 22623}
		}
		for _, port := range ports {
			h.serve(host, port)
		}
		if name == "master3" {
			last = host
		}
	}
	h.start()
	api, apps := netip.MustParseAddr("172.29.0.1"), netip.MustParseAddr("172.29.0.2")
	for _, port := range []uint16{6443, 22623} {
		h.spreadOver(h.fromTo(h.client, api, port), "master1", "master2", "master3")
	}
	for _, port := range []uint16{80, 443} {
		h.spreadOver(h.fromTo(h.client, apps, port), "worker1", "worker2")
	}
	last.PowerOff()
	h.spreadOver(h.fromTo(h.client, api, 6443), "master1", "master2")

	client := http.Client{Transport: &http.Transport{DialContext: h.client.Dial, DisableKeepAlives: true}, Timeout: clientTimeout}
	// The dashboard has taken the place and the login of the statistics.
	for login, want := range map[string]int{"": http.StatusUnauthorized, "admin:admin@": http.StatusOK} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+login+"172.29.0.1:9090/v1/status", nil)
		must(t, err)
		response, err := client.Do(request)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("with the login %q: %s, want %d", login, response.Status, want)
		}
	}
}

// syncGroup is one file for all nodes. The lowest IP is not on the link of the first instance.
const syncGroup = `
vrrp_sync_group both {
	group {
		inside
		outside
	}
}
vrrp_instance inside {
	interface eth0
	virtual_router_id 1
	virtual_ipaddress {
		198.51.100.100
	}
	virtual_ipaddress_excluded {
		198.51.100.101
	}
	track_interface {
		eth2
	}
	notify_master "/bin/sh $DIR/tell up"
	notify_fault "/bin/sh $DIR/tell fault"
}
vrrp_instance outside {
	interface eth1
	virtual_router_id 2
	virtual_ipaddress {
		192.0.2.100
	}
	notify "/bin/sh $DIR/tell"
}
`

func TestImportedSyncGroupRunsBesideKeepalived(t *testing.T) {
	h := prepare(t, plan{size: 1})
	only, other := h.nodes[0], h.web
	outside, uplinks := h.AddLAN("192.0.2.0/24", "2001:db8:2::/64"), h.AddLAN("203.0.113.0/24", "2001:db8:3::/64")
	only.Connect(outside)
	other.Connect(outside)
	ourUplink, theirUplink := only.Connect(uplinks), other.Connect(uplinks)
	h.write("keepalived.conf", strings.ReplaceAll(syncGroup, "$DIR", h.Dir()))
	h.write("tell", `echo "$@" >>"$(dirname "$0")/$(uname -n).told"`)
	h.installImport("--nodes", "1", filepath.Join(h.Dir(), "keepalived.conf"))
	ips := []netip.Addr{front, front.Next(), netip.MustParseAddr("192.0.2.100")}
	allOn := func(holder, idle *labtest.Host) func() bool {
		return func() bool {
			held, stray := holder.Run("ip", "-4", "address"), idle.Run("ip", "-4", "address")
			return !slices.ContainsFunc(ips, func(ip netip.Addr) bool {
				return !strings.Contains(held, ip.String()) || strings.Contains(stray, ip.String())
			})
		}
	}
	told := func(lines string) {
		t.Helper()
		labtest.Eventually(t, "the scripts to be told "+lines, func() bool { return strings.HasSuffix(h.read(only.Name+".told"), lines) })
	}

	h.keepalivedWith(other, "keepalived.conf")
	labtest.Eventually(t, "keepalived to have the group", allOn(other, only.Host))
	only.start()
	told("INSTANCE outside BACKUP 99\n")
	must(t, theirUplink.Unplug())
	labtest.Eventually(t, "drover to have the group", allOn(only.Host, other))
	told("up\nINSTANCE outside MASTER 99\n")

	// With nopreempt, only drover's adverts for the one instance keep keepalived's other in backup.
	h.write("patient.conf", strings.ReplaceAll(h.read("keepalived.conf"), "virtual_router_id", "nopreempt\nvirtual_router_id"))
	h.client.Connect(outside)
	h.client.Connect(uplinks)
	h.keepalivedWith(h.client, "patient.conf")
	labtest.Consistently(t, 5*time.Second, "drover to keep the group", allOn(only.Host, h.client))

	must(t, ourUplink.Unplug())
	labtest.Eventually(t, "keepalived to take the group", allOn(h.client, only.Host))
	told("fault\nINSTANCE outside FAULT 99\n")
}
