package e2e

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// A machine is a host whose web servers answer with its name.
type machine struct {
	*labtest.Host
	h       *herd
	servers []*http.Server
	ready   atomic.Bool

	connections, borrowedPorts, requests atomic.Int64
}

// machine boots a host on the address that DHCP happens to give it.
func (h *herd) machine(name string, number uint8) *machine {
	m := &machine{Host: h.AddHost(name), h: h}
	m.PowerOff()
	return m.boot(number)
}

func (m *machine) boot(number uint8) *machine {
	m.Renumber(number)
	m.PowerOn()
	for _, n := range m.h.nodes { // in place of a DHCP client's announcement
		conn, err := m.Dial(patiently(m.h.t), "udp", netip.AddrPortFrom(n.IP(), 9).String())
		must(m.h.t, err)
		_, err = conn.Write(nil)
		must(m.h.t, errors.Join(err, conn.Close()))
	}
	return m
}

// serve starts a server, with TLS if cert is given.
func (m *machine) serve(port uint16, cert *tls.Certificate) *machine {
	listener := m.Listen("tcp", fmt.Sprint(":", port))
	if cert != nil {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*cert}})
	}
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				m.connections.Add(1)
				if port == 80 || port == 22623 {
					m.borrowedPorts.Add(1)
				}
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			m.requests.Add(1)
			if r.URL.Path == "/readyz" && !m.ready.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, m.Name)
		}),
	}
	m.servers = append(m.servers, server)
	go func() { _ = server.Serve(listener) }() // it ends with its listener
	return m
}

// shutDown stops listening, finishes the requests under way and cuts the power.
func (m *machine) shutDown() {
	// A connection that the kernel has taken but the server has not would be reset
	// by its end, which no TCP balancer can hide. A real shutdown has that window
	// too, so close the door first.
	m.ready.Store(false)
	m.Nft("table inet stop { chain in { type filter hook input priority 0; tcp flags syn / syn,ack reject with tcp reset; }; }")
	labtest.Eventually(m.h.t, m.Name+" to finish its requests", func() bool {
		return m.Run("ss", "-Htn", "state", "connected", "exclude", "time-wait") == ""
	})
	for _, server := range m.servers {
		must(m.h.t, server.Close())
	}
	m.servers = nil
	m.PowerOff()
}

// authority returns a server's certificate, from an authority that it writes to $DIR.
func (h *herd) authority(file, name string) tls.Certificate {
	issue := func(template, parent *x509.Certificate, signer *ecdsa.PrivateKey) ([]byte, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(h.t, err)
		if signer == nil {
			signer = key
		}
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
		must(h.t, err)
		return der, key
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "signer"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	caDER, caKey := issue(ca, ca, nil)
	must(h.t, os.WriteFile(h.Dir()+"/"+file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: caDER}), 0o644))
	der, key := issue(&x509.Certificate{DNSNames: []string{name}}, ca, caKey)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// whoAnswers makes one request on a new connection. It trusts any certificate, so
// that a wrong backend shows by its name.
func (h *herd) whoAnswers(to netip.AddrPort, secure bool) (string, error) {
	client := http.Client{Timeout: clientTimeout, Transport: &http.Transport{
		DialContext: h.client.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	url := "http://" + to.String()
	if secure {
		url = "https://" + to.String()
	}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	name, err := io.ReadAll(response.Body)
	return string(name), err
}

// reaches waits until a run of requests reaches exactly these machines.
func (h *herd) reaches(to netip.AddrPort, secure bool, names ...string) {
	h.t.Helper()
	labtest.Eventually(h.t, fmt.Sprintf("%s to lead to exactly %v", to, names), func() bool {
		seen := map[string]bool{}
		for range 4 * len(names) {
			name, err := h.whoAnswers(to, secure)
			if err != nil {
				time.Sleep(100 * time.Millisecond)
				return false
			}
			seen[name] = true
		}
		return slices.Equal(slices.Sorted(maps.Keys(seen)), names)
	})
}

// insist keeps making requests. The function it returns ends that, and fails the
// test if any failed.
func (h *herd) insist(to netip.AddrPort, secure bool) (noneFailed func()) {
	ctx, stop := context.WithCancel(h.t.Context())
	var (
		running  sync.WaitGroup
		tried    int
		failures []error
	)
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(probeEvery) {
			if _, err := h.whoAnswers(to, secure); err != nil {
				failures = append(failures, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
			}
			tried++
		}
	})
	return func() {
		h.t.Helper()
		stop()
		running.Wait()
		h.t.Logf("%s: %d requests", to, tried)
		if len(failures) > 0 {
			h.t.Errorf("%d requests to %s failed; the first %v", len(failures), to, failures[0])
		}
	}
}

// awaitBackends waits until each node has this many backends of a pool in a state.
func (h *herd) awaitBackends(pool, health string, count int) {
	h.t.Helper()
	for _, n := range h.nodes {
		n.awaitStats(fmt.Sprintf("%d backends of %s as %s", count, pool, health), func(s api.Stats) bool {
			i := slices.IndexFunc(s.Pools, func(p api.PoolStats) bool { return p.Name == pool })
			return i >= 0 && len(slices.DeleteFunc(s.Pools[i].Backends, func(b api.BackendStats) bool { return b.Health != health })) == count
		})
	}
}

// awaitStats waits until the node answers with statistics that ok accepts.
func (n *node) awaitStats(what string, ok func(api.Stats) bool) {
	n.t.Helper()
	labtest.Eventually(n.t, n.Name+" to report "+what, func() bool {
		stats, err := api.Do(patiently(n.t), api.NewClient(n.drover.DataDir()), api.PostStats, api.StatsRequest{})
		return err == nil && len(stats.Pools) > 0 && ok(stats)
	})
}
