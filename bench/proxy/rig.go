package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/pki"
)

// The names of the systems.
const (
	directName  = "direct"
	droverName  = "drover"
	kernelName  = "drover-kernel"
	haproxyName = "haproxy"
	nginxName   = "nginx"
)

// A rig is a client, a host with all proxies, a second drover node, and a backend.
type rig struct {
	options
	lab                         *lab.Lab
	client, proxy, standby, web *lab.Host
	front                       netip.Addr
	settings                    *strings.Replacer // of the configs
	drover                      *cluster.Node
	systems                     []*system
	results                     harness.Results
}

// A system is one way from the client to the backend.
type system struct {
	name string
	ip   netip.Addr
	base uint16
	// These two are nil unless it is a proxy.
	pids    func() ([]int, error)
	restart func(context.Context) error
}

func (s *system) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(s.ip, s.base+port) }

// serving lists the systems that have a port. The first is the direct connection.
func (r *rig) serving(port uint16) []*system {
	return slices.DeleteFunc(slices.Clone(r.systems), func(s *system) bool {
		return s.name == kernelName && port != tcpPort && port != bulkPort
	})
}

// inTurns runs each system in turn, so that all meet the same state of the machine.
func inTurns(runs int, systems []*system, run func(*system) error) error {
	for range runs {
		for _, s := range systems {
			if err := run(s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return nil
}

// findNginx looks where need_nginx in scripts/setup.sh unpacks it, and then in PATH.
func findNginx() string {
	for _, name := range []string{".tools/nginx/usr/sbin/nginx", "nginx"} {
		if path, err := exec.LookPath(name); err == nil {
			path, _ = filepath.Abs(path) // else it is left out
			return path
		}
	}
	return ""
}

func (r *rig) start(ctx context.Context) (err error) {
	for _, name := range []string{"client", "proxy", "standby", "web"} {
		host, err := r.lab.AddHost(name)
		if err == nil {
			err = host.Sysctl("net/ipv4/tcp_tw_reuse", "1")
		}
		if err != nil {
			return err
		}
	}
	hosts := r.lab.Hosts()
	r.client, r.proxy, r.standby, r.web, r.front = hosts[0], hosts[1], hosts[2], hosts[3], r.lab.LAN.Addr(100)
	cert := filepath.Join(r.lab.Dir(), "site.pem")
	if err := os.WriteFile(cert, pki.NewAuthority("bench").Issue("bench.example").PEM(), 0o600); err != nil {
		return err
	}
	stream := filepath.Join(r.nginx, "../../lib/nginx/modules/ngx_stream_module.so")
	if _, err := os.Stat(stream); err == nil {
		stream = "load_module " + stream + ";"
	} else {
		stream = "" // it may be built in
	}
	most := max(r.idle, r.connections) + 200
	r.settings = strings.NewReplacer(
		"$PROXY", r.proxy.IP().String(), "$STANDBY", r.standby.IP().String(), "$WEB", r.web.IP().String(), "$FRONT", r.front.String(),
		"$CERT", cert, "$DIR", r.proxy.Dir(), "$STREAM", stream, "$MAXCONN", fmt.Sprint(most), "$DESCRIPTORS", fmt.Sprint(2*most))

	if _, err := r.daemon(ctx, r.web, backendConfig, "haproxy", "-db", "-f"); err != nil {
		return err
	}
	if err := errors.Join(r.serveBulk(ctx), r.startDrover(ctx)); err != nil {
		return err
	}
	haproxy, err := r.daemon(ctx, r.proxy, haproxyConfig, "haproxy", "-db", "-f")
	if err != nil {
		return err
	}
	haproxy.name, haproxy.base = haproxyName, haproxyBase
	r.systems = []*system{
		{name: directName, ip: r.web.IP(), base: backendBase},
		{name: droverName, ip: r.proxy.IP(), base: droverBase, pids: r.drover.Workers, restart: r.restartWorker},
		{name: kernelName, ip: r.front, base: kernelBase},
		haproxy,
	}
	if r.nginx == "" {
		fmt.Fprintln(os.Stderr, "nginx is left out; `. scripts/setup.sh; need_nginx` unpacks it")
	} else if nginx, err := r.daemon(ctx, r.proxy, nginxConfig, r.nginx, "-e", "stderr", "-c"); err == nil {
		nginx.name, nginx.base = nginxName, nginxBase
		r.systems = append(r.systems, nginx)
	} else {
		return err
	}
	return inTurns(1, r.systems, func(s *system) error { return r.await(ctx, s) })
}

// await returns when a system serves.
func (r *rig) await(ctx context.Context, s *system) error {
	_, err := r.client.Run(exec.CommandContext(ctx, "curl", "-sSf", "--noproxy", "*",
		"--retry", "20", "--retry-delay", "1", "--retry-all-errors", fmt.Sprintf("http://%s/", s.at(tcpPort))))
	return err
}

// daemon starts a program whose last argument is its config file.
func (r *rig) daemon(ctx context.Context, host *lab.Host, config, program string, args ...string) (*system, error) {
	path := filepath.Join(host.Dir(), filepath.Base(program)+".conf")
	if err := os.WriteFile(path, []byte(r.settings.Replace(config)), 0o600); err != nil {
		return nil, err
	}
	var process *lab.Process
	s := &system{ip: host.IP()}
	s.pids = func() ([]int, error) {
		children, err := process.Children("")
		return append(children, process.PID()), err
	}
	s.restart = func(ctx context.Context) (err error) {
		if process != nil {
			if err := process.Signal(syscall.SIGTERM); err != nil {
				return err
			}
			<-process.Done()
		}
		if process, err = host.Start(exec.Command(program, append(args, path)...)); err != nil {
			return err
		}
		select {
		case <-process.Done():
			return fmt.Errorf("%s has ended:\n%s", program, process.Log())
		case <-time.After(300 * time.Millisecond):
			return ctx.Err()
		}
	}
	return s, s.restart(ctx)
}

func (r *rig) startDrover(ctx context.Context) error {
	var nodes []*cluster.Node
	secret := rand.Text() + rand.Text()
	for _, host := range []*lab.Host{r.proxy, r.standby} {
		n, err := cluster.Install(host, r.binary, r.settings.Replace(droverConfig), secret)
		if err == nil {
			err = n.Start()
		}
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
	}
	r.drover = nodes[0]
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		status, err := cluster.Settle(ctx, nodes...)
		if err != nil {
			return err
		}
		if kernel := kernelBalancer(status); kernel.PathReason != "" {
			return errors.New("the kernel path is not in use: " + kernel.PathReason)
		} else if kernel.Path == "kernel" && kernel.Node == r.proxy.Name && status.Store.Quorum {
			return nil
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func kernelBalancer(status api.Status) api.Balancer {
	for _, b := range status.Balancers {
		if b.Name == "kernel" {
			return b
		}
	}
	return api.Balancer{}
}

// restartWorker has the keeper start a new worker.
func (r *rig) restartWorker(context.Context) error {
	err := r.drover.SignalWorkers(syscall.SIGKILL)
	time.Sleep(time.Second)
	return err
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
