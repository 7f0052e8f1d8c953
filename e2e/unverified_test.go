package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

const unverifiedToken = `addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: ["$WEB"], check: {https: /, port: 8443, status: 200, token_file: $DIR/token}}`

// tokenTaker serves the check of unverifiedToken, and counts the requests with and without the token.
func (h *herd) tokenTaker() (with, without *atomic.Int64) {
	with, without = new(atomic.Int64), new(atomic.Int64)
	authority := pki.NewAuthority("lab")
	h.write("ca.crt", string(authority.CertPEM()))
	h.write("token", "hunter2")
	server := &httptest.Server{Listener: h.web.Listen("tcp", ":8443"), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "Bearer hunter2" {
				with.Add(1)
				return
			}
			without.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		}),
	}}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{authority.Issue(h.web.IP().String()).Certificate}}
	server.StartTLS()
	h.t.Cleanup(server.Close)
	return with, without
}

// startPrevious gives the one node of a cluster of the previous release its config.
func (h *herd) startPrevious(config string) *node {
	h.t.Helper()
	n := h.nodes[0]
	must(h.t, n.drover.Configure(h.render(config)))
	n.start()
	h.awaitStore(1, 0)
	h.awaitBackends("web", "up", 1)
	return n
}

// bootNewBinary replaces the binary with no `drover upgrade`.
func (n *node) bootNewBinary() {
	n.t.Helper()
	n.PowerOff()
	n.PowerOn()
	n.replaceBinary(binary())
}

func TestUpgradeWaitsForATokensServerToBeVerified(t *testing.T) {
	h := prepare(t, plan{size: 1, previous: true})
	with, without := h.tokenTaker()
	n := h.startPrevious(unverifiedToken)
	unnoticed := h.calm()
	n.replaceBinary(binary())
	says(t, n.refuses("upgrade"), "balancers.web.check", "`ca`")

	// The operator's command is already the new one, and the keeper still the old.
	verified := strings.Replace(unverifiedToken, "token_file", "ca: $DIR/ca.crt, token_file", 1)
	must(t, n.drover.Configure(h.render(verified)))
	n.cli("apply", n.drover.ConfigFile())
	n.upgrade()
	sent := with.Load()
	labtest.Eventually(t, "more checks with the token", func() bool { return with.Load() > sent+1 })
	unnoticed()
	if without.Load() > 0 {
		t.Errorf("%d checks came without the token", without.Load())
	}

	says(t, n.refuses("apply", h.file(h.render(unverifiedToken))), "has not verified")
	n.cli("rollback")
	n.awaitWarning("readiness-unknown", nil)
}

func TestStoredCheckWithholdsItsTokenAndKeepsItsBackend(t *testing.T) {
	h := prepare(t, plan{size: 1, previous: true})
	with, _ := h.tokenTaker()
	n := h.startPrevious(unverifiedToken)
	n.bootNewBinary()
	sent := with.Load()
	n.start()
	n.awaitWarning("readiness-unknown", nil)
	h.awaitBackends("web", "up", 1)
	h.served(h.from(h.client, front))
	if with.Load() > sent {
		t.Error("the token went to an unverified server")
	}
}

func TestStoredOpenScanGoesOnButAnEditNeedsTheOptIn(t *testing.T) {
	h := prepare(t, plan{size: 1, previous: true})
	h.write("lab.zone", "$TTL 60\nprinter A 192.0.2.50\n")
	config := `addresses: {front: 198.51.100.100}
dns: {listen: "front:53", zones: {lab.example: {file: $DIR/lab.zone}}}
balancers:
  web: {listen: "front:80", backends: [{scan: ` + netip.PrefixFrom(h.web.IP(), 32).String() + `, port: 8080}]}`
	n, snapshot := h.startPrevious(config), filepath.Join(h.Dir(), "snapshot.db")
	n.cli("store", "snapshot", snapshot)
	runs := func(revision int64) {
		t.Helper()
		n.awaitStatus(fmt.Sprint("revision ", revision), func(s api.Status) bool { return s.Revision == revision && s.Store.Quorum })
		h.served(h.from(h.client, front))
	}
	unnoticed := h.calm()
	// The new command can still make the edits that an upgrade asks for.
	n.replaceBinary(binary())
	config += "\nlabels: {n1: {rack: a}}"
	must(t, n.drover.Configure(h.render(config)))
	n.cli("apply", n.drover.ConfigFile())
	n.upgrade()
	n.cli("apply", n.drover.ConfigFile())
	unnoticed()
	n.bootNewBinary()
	n.start()
	runs(2)

	h.write("lab.zone", "$TTL 60\nprinter A 192.0.2.51\n")
	must(t, n.drover.Keeper.Signal(syscall.SIGHUP))
	runs(3)
	h.reload(strings.Replace(config, "front:80", "front:81", 1))
	h.warns(n, "unverified: true")
	says(t, n.refuses("apply", n.drover.ConfigFile()), "unverified: true")
	must(t, n.drover.Configure(h.render(strings.Replace(config, "port:", "unverified: true, port:", 1))))
	n.cli("apply", n.drover.ConfigFile())
	runs(4)
	n.cli("rollback")
	runs(5)
	n.cli("store", "restore", "--yes", snapshot)
	runs(1)
}
