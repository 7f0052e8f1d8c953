package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/wakeup"
)

// The pause before a restart doubles from the first to the last, and is forgotten after a run as long as that.
const firstPause, lastPause = 250 * time.Millisecond, 30 * time.Second

// service is the kubelet's agent or kube-proxy on a worker.
type service struct {
	worker Worker
	name   string
	files  map[string][]byte
	stop   func() // returns when it has ended
}

func startService(ctx context.Context, log *slog.Logger, worker Worker, name string, files map[string][]byte) *service {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	s := &service{worker: worker, name: name, files: files, stop: func() {
		cancel()
		<-ended
	}}
	go func() {
		defer close(ended)
		for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, lastPause) {
			began := time.Now()
			err := s.runOnce(ctx)
			if time.Since(began) > lastPause {
				pause = firstPause
			}
			if ctx.Err() == nil {
				log.Warn("starting a service again", "service", name, "in", pause, "reason", err)
			}
			wakeup.Sleep(ctx, pause)
		}
	}()
	return s
}

func (s *service) runOnce(ctx context.Context) error {
	address, err := s.worker.address()
	if err != nil {
		return err
	}
	dir := filepath.Join(workerDir, s.name)
	if err := writeFiles(dir, s.files); err != nil {
		return err
	}
	cmd := command(ctx, child.Self, config.KubeNodeCommand, s.name, s.worker.Name, address.String(), "--worker")
	cmd.Args[0], cmd.Dir, cmd.WaitDelay = "drover", dir, 2*stopPatience
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=/root"} // as a replica, it gets nothing else of drover's
	return runTied(cmd)
}

// writeFiles makes all of them executable, as some may be the kubelet's plug-ins.
func writeFiles(dir string, files map[string][]byte) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, data := range files {
		if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o700), root.WriteFile(name, data, 0o700)); err != nil {
			return err
		}
	}
	return nil
}

// isHealthy is the check that the service has on a member.
func (s *service) isHealthy(ctx context.Context) bool {
	address, err := s.worker.address()
	if err != nil {
		return false
	}
	port, path := config.KubeHealth(s.name)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+netip.AddrPortFrom(address, port).String()+path, nil)
	if err != nil {
		return false
	}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (w Worker) address() (netip.Addr, error) {
	if w.Address.IsValid() {
		return w.Address, nil
	}
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(w.API)) // it sends nothing
	if err != nil {
		return netip.Addr{}, fmt.Errorf("this machine has no route to the API: %w", err)
	}
	defer probe.Close()
	return probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}
