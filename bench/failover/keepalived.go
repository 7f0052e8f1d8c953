package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"drover/internal/lab"
)

const keepalivedName = "keepalived+haproxy"

const haproxyConfig = `defaults
  mode tcp
  timeout connect 5s
  timeout client 50s
  timeout server 50s
listen web
  bind :80
`

// The check is the usual one: that the balancer's process exists.
const keepalivedConfig = `global_defs {
  vrrp_version 3
  script_user root
}
vrrp_script proxy {
  script "/usr/bin/test -d /proc/%d"
  interval 1
}
vrrp_instance front {
  state BACKUP
  interface eth0
  virtual_router_id 60
  advert_int %s
  virtual_ipaddress {
    %s
  }
  track_script {
    proxy
  }
}
`

type keepalived struct {
	daemons, proxies []*lab.Process
}

func (k *keepalived) start(_ context.Context, r *rig, backends []netip.AddrPort) error {
	proxyConfig, interval := haproxyConfig, "1" // keepalived's default
	if r.fast {
		interval = "0.01"
	}
	for i, b := range backends {
		proxyConfig += fmt.Sprintf("  server s%d %s check\n", i, b)
	}
	for _, host := range r.nodes {
		proxy, err := startWithConfig(host, proxyConfig, "haproxy", "-db")
		if err != nil {
			return err
		}
		daemon, err := startWithConfig(host, fmt.Sprintf(keepalivedConfig, proxy.PID(), interval, r.front), "keepalived",
			"-nlP", "-p", filepath.Join(host.Dir(), "parent.pid"), "-r", filepath.Join(host.Dir(), "vrrp.pid"))
		if err != nil {
			return err
		}
		k.proxies, k.daemons = append(k.proxies, proxy), append(k.daemons, daemon)
	}
	return nil
}

func startWithConfig(host *lab.Host, config, program string, args ...string) (*lab.Process, error) {
	file := filepath.Join(host.Dir(), program+".conf")
	if err := os.WriteFile(file, []byte(config), 0o644); err != nil {
		return nil, err
	}
	return host.Start(exec.Command(program, append(args, "-f", file)...))
}

// kill ends both processes. The parent would restart its child, and the child
// would stop cleanly without its parent, so the parent is paused first.
func (k *keepalived) kill(node int) error {
	parent := k.daemons[node]
	children, err := parent.Children("")
	errs := []error{err, parent.Signal(syscall.SIGSTOP)}
	for _, pid := range children {
		errs = append(errs, syscall.Kill(pid, syscall.SIGKILL))
	}
	return errors.Join(append(errs, parent.Signal(syscall.SIGKILL))...)
}

func (k *keepalived) freeze(node int) error { return k.proxies[node].Signal(syscall.SIGSTOP) }

func (k *keepalived) handOver(node int) error { return k.daemons[node].Signal(syscall.SIGTERM) }
