package e2e

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// okdConfig is written once, before any of the cluster's machines exists. The range
// holds the floating addresses too.
const okdConfig = `
addresses: {front: 198.51.100.100, apps: 198.51.100.101}
balancers:
  api:
    listen: front:6443
    backends: [{scan: 198.51.100.96/28, port: 6443, rescan: 1s}]
    check: {https: /readyz, host: api.okd.example, ca: $DIR/api-ca.crt, interval: 200ms}
  ignition:
    listen: front:22623
    backends: [{same_hosts_as: api, port: 22623}]
    check: {interval: 200ms}
  router-tls:
    listen: apps:443
    backends: [{scan: 198.51.100.96/28, port: 443, rescan: 1s}]
    check: {https: /readyz, host: console.apps.okd.example, ca: $DIR/apps-ca.crt, interval: 200ms}
  router:
    listen: apps:80
    backends: [{same_hosts_as: router-tls, port: 80}]
    check: {interval: 200ms}
`

func TestOKDInstallNeedsNoConfigEdit(t *testing.T) {
	h := prepare(t, plan{size: 2})
	apiCert, appsCert := h.authority("api-ca.crt", "api.okd.example"), h.authority("apps-ca.crt", "console.apps.okd.example")
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.render(okdConfig)))
	}
	control := func(m *machine) *machine { return m.serve(6443, &apiCert).serve(22623, &apiCert) }
	apps := netip.MustParseAddr("198.51.100.101")
	apiVia, ignitionVia := netip.AddrPortFrom(front, 6443), netip.AddrPortFrom(front, 22623)

	// Both answer 200 on every port. The NAS even has the right names, from its own authority.
	ownAPI, ownApps := h.authority("nas1.crt", "api.okd.example"), h.authority("nas2.crt", "console.apps.okd.example")
	appliance := func(m *machine, api, apps *tls.Certificate) *machine {
		m.ready.Store(true)
		return m.serve(6443, api).serve(22623, api).serve(443, apps).serve(80, nil)
	}
	printer, nas := appliance(h.machine("printer", 97), nil, nil), appliance(h.machine("nas", 98), &ownAPI, &ownApps)
	outsider := control(h.machine("outsider", 112)) // genuine, but just past the range
	h.start()
	h.settle()

	bootstrap := control(h.machine("bootstrap", 104))
	bootstrap.ready.Store(true)
	h.reaches(apiVia, true, "bootstrap")
	h.reaches(ignitionVia, true, "bootstrap")
	stops := []func(){h.insist(apiVia, true), h.insist(ignitionVia, true)}

	var masters []*machine
	for i, number := range []uint8{109, 99, 106} {
		masters = append(masters, control(h.machine(fmt.Sprint("master", i), number)))
	}
	h.reaches(ignitionVia, true, "bootstrap", "master0", "master1", "master2")
	h.awaitBackends("api", "not-ready", 3)
	h.reaches(apiVia, true, "bootstrap")
	for _, m := range masters {
		m.ready.Store(true)
	}
	h.reaches(apiVia, true, "bootstrap", "master0", "master1", "master2")

	bootstrap.shutDown()
	h.reaches(apiVia, true, "master0", "master1", "master2")
	h.reaches(ignitionVia, true, "master0", "master1", "master2")

	for i, number := range []uint8{96, 111} {
		h.machine(fmt.Sprint("worker", i), number).serve(443, &appsCert).serve(80, nil).ready.Store(true)
	}
	for port, secure := range map[uint16]bool{443: true, 80: false} {
		h.reaches(netip.AddrPortFrom(apps, port), secure, "worker0", "worker1")
		stops = append(stops, h.insist(netip.AddrPortFrom(apps, port), secure))
	}

	// A master reboots into another address, and the printer then gets its old one.
	masters[1].shutDown()
	control(masters[1].boot(110)).ready.Store(true)
	h.reaches(apiVia, true, "master0", "master1", "master2")
	h.reaches(ignitionVia, true, "master0", "master1", "master2")
	for _, n := range h.nodes {
		n.awaitStats("the old address gone", func(s api.Stats) bool { return len(s.Pools[0].Backends) == 3 && len(s.Pools[1].Backends) == 3 })
	}
	printer.shutDown()
	appliance(printer.boot(99), nil, nil)
	probed := printer.connections.Load()
	labtest.Eventually(t, "the scans to meet the printer again", func() bool { return printer.connections.Load() >= probed+8 })

	// A new worker process has scanned nothing yet.
	h.holder(front).cli("upgrade")
	h.reaches(apiVia, true, "master0", "master1", "master2")

	for _, stop := range stops {
		stop()
	}
	for _, m := range []*machine{printer, nas} {
		if m.requests.Load() > 0 || m.borrowedPorts.Load() > 0 || m.connections.Load() == 0 {
			t.Errorf("%s got %d requests and %d connections to 80 or 22623, in %d connections",
				m.Name, m.requests.Load(), m.borrowedPorts.Load(), m.connections.Load())
		}
	}
	if n := outsider.connections.Load(); n > 0 {
		t.Errorf("a host outside the range got %d connections", n)
	}
}
