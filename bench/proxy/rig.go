package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/pki"
)

// Each proxy has three ports in a row, from its base.
const (
	droverBase, haproxyBase    = 8000, 9000
	tcpPort, httpPort, tlsPort = 0, 1, 2
	// The transfers have a port of drover's after those, and a backend of their own.
	transferPort = 3
)

// A rig is a client, a host with both proxies, and a backend.
type rig struct {
	options
	lab                *lab.Lab
	client, proxy, web *lab.Host
	drover             *cluster.Node
	haproxy            *lab.Process
}

const droverConfig = `cluster: bench
nodes: [%[1]s]
secret_file: secret
balancers:
  tcp: {listen: ":8000", backends: ["%[2]s:80"]}
  http: {listen: [":8001", ":8002"], mode: http, tls: {cert: %[3]s, ports: 8002}, backends: ["%[2]s:80"]}
  transfers: {listen: [":8003", ":8004"], mode: http, tls: {cert: %[3]s, ports: 8004}, backends: ["%[2]s:81"]}
`

const haproxyDefaults = `global
  maxconn 4000
defaults
  timeout connect 2s
  timeout client 1m
  timeout server 1m
`

// haproxyConfig sends the backend the same headers as drover does by default.
const haproxyConfig = haproxyDefaults + `listen tcp
  bind :9000
  server web %[1]s:80 check
listen http
  mode http
  bind :9001
  bind :9002 ssl crt %[2]s
  http-reuse always
  option forwardfor
  http-request set-header X-Forwarded-Proto http
  http-request set-header X-Forwarded-Host %%[req.hdr(host)]
  http-request set-header X-Forwarded-Port %%[dst_port]
  server web %[1]s:80 check
`

// backendConfig makes another HAProxy the backend, as the cheapest server at hand.
const backendConfig = haproxyDefaults + `global
  nbthread 1
frontend web
  mode http
  bind :80
  http-request return status 200 content-type text/plain string "Hello, world"
`

func (r *rig) start(ctx context.Context) (err error) {
	for _, name := range []string{"client", "proxy", "web"} {
		if _, err := r.lab.AddHost(name); err != nil {
			return err
		}
	}
	hosts := r.lab.Hosts()
	r.client, r.proxy, r.web = hosts[0], hosts[1], hosts[2]
	for _, host := range hosts {
		if err := host.Sysctl("net/ipv4/tcp_tw_reuse", "1"); err != nil {
			return err
		}
	}
	cert := filepath.Join(r.lab.Dir(), "site.pem")
	if err := os.WriteFile(cert, pki.NewAuthority("bench").Issue("bench.example").PEM(), 0o600); err != nil {
		return err
	}
	if _, err = startHAProxy(r.web, backendConfig); err != nil {
		return err
	}
	if r.haproxy, err = startHAProxy(r.proxy, fmt.Sprintf(haproxyConfig, r.web.IP(), cert)); err != nil {
		return err
	}
	config := fmt.Sprintf(droverConfig, r.proxy.IP(), r.web.IP(), cert)
	if r.drover, err = cluster.Install(r.proxy, r.binary, config, rand.Text()+rand.Text()); err != nil {
		return err
	}
	if err := r.drover.Start(); err != nil {
		return err
	}
	for _, base := range []uint16{droverBase, haproxyBase} {
		if _, err := r.client.Run(exec.CommandContext(ctx, "curl", "-sSf", "--noproxy", "*",
			"--retry", "20", "--retry-delay", "1", "--retry-all-errors", r.url("http", base+httpPort))); err != nil {
			return fmt.Errorf("%w\n%s%s", err, r.drover.Keeper.Log(), r.haproxy.Log())
		}
	}
	time.Sleep(time.Second)
	return nil
}

func startHAProxy(host *lab.Host, config string) (*lab.Process, error) {
	path := filepath.Join(host.Dir(), "haproxy.cfg")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return nil, err
	}
	return host.Start(exec.Command("haproxy", "-db", "-f", path))
}

func (r *rig) url(scheme string, port uint16) string {
	return fmt.Sprintf("%s://%s/", scheme, netip.AddrPortFrom(r.proxy.IP(), port))
}

func (r *rig) worker() (pid int, err error) {
	pids, err := r.drover.Workers()
	if err == nil && len(pids) != 1 {
		err = fmt.Errorf("drover has %d workers", len(pids))
	}
	if err != nil {
		return 0, err
	}
	return pids[0], nil
}
