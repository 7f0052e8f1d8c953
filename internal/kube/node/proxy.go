package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

// proxyMark exists while the machine may have rules of drover's kube-proxy, which holds a lock on it.
const proxyMark = StateDir + "/kube-proxy"

// RunProxy turns this process into kube-proxy. It returns only if it cannot.
func RunProxy(ctx context.Context, s Settings) error {
	program, err := s.program("kube-proxy")
	if err != nil {
		return err
	}
	flags, err := s.proxyFlags(func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for s.checkCertificate(certDir, time.Now()) != nil {
		if !wakeup.Sleep(waiting, 200*time.Millisecond) {
			return fmt.Errorf("kube-proxy waits for the kubelet's certificate: %w", s.checkCertificate(certDir, time.Now()))
		}
	}
	if _, err := s.writeKubeconfig(); err != nil {
		return err
	}
	mark, err := unix.Open(proxyMark, unix.O_CREAT|unix.O_RDONLY, 0o600) // stays open in kube-proxy
	if err == nil {
		err = unix.Flock(mark, unix.LOCK_SH)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", proxyMark, err)
	}
	return unix.Exec(program, append([]string{program}, phrase.Each(flags.Args(), s.expand)...), environment())
}

// proxyFlags leave the kernel's settings alone, and choose a mode for which the machine has the programs.
func (s Settings) proxyFlags(installed func(program string) bool) (config.Flags, error) {
	flags := config.Flags{
		"kubeconfig": {s.path(kubeconfigFile)}, "hostname-override": {s.Name}, "cluster-cidr": {s.Pods.String()},
		"conntrack-max-per-core": {"0"}, "conntrack-tcp-timeout-established": {"0"}, "conntrack-tcp-timeout-close-wait": {"0"},
		"iptables-localhost-nodeports": {"false"},
		// For nftables too. By default, a dead node's pods would leave a second Service a second later.
		"iptables-min-sync-period": {"100ms"},
	}
	switch {
	case installed("iptables") && installed("iptables-restore"):
		flags["proxy-mode"] = []string{"iptables"}
	case installed("nft"):
		flags["proxy-mode"] = []string{"nftables"}
	default:
		return nil, errors.New("kube-proxy needs the package iptables or nftables; install one")
	}
	return flags.With(s.Flags), nil
}

// cleanUpProxy removes the rules of a kube-proxy that the config no longer has.
func (a *Agent) cleanUpProxy(ctx context.Context) {
	var err error
	if !a.Settings.Proxied {
		err = a.Settings.removeProxy(ctx)
	}
	a.Report("kube-proxy", err)
}

// removeProxy waits for drover's kube-proxy to end, and has it remove its rules.
func (s Settings) removeProxy(ctx context.Context) error {
	mark, err := os.Open(proxyMark)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer mark.Close()
	for unix.Flock(int(mark.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if !wakeup.Sleep(ctx, 200*time.Millisecond) {
			return ctx.Err()
		}
	}
	if said, err := exec.CommandContext(ctx, s.Program("kube-proxy"), "--cleanup").CombinedOutput(); err != nil {
		return fmt.Errorf("kube-proxy's old rules remain until a reboot: %w: %s", err, bytes.TrimSpace(said))
	}
	return os.Remove(proxyMark)
}
