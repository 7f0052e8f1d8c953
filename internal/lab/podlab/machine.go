package podlab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"drover/internal/lab"
)

// Machine is a lab host that can run pods. Its commands may be used concurrently.
type Machine struct {
	*lab.Host
	// Drover is the latest `drover run`, or nil before the first.
	Drover *Process

	shared string               // the one folder of the real machine that it can write
	boot   atomic.Pointer[boot] // nil while it is off
}

func (m *Machine) lan() *lab.LAN { return m.Interfaces()[0].LAN }

// PowerOn boots the machine, and starts containerd. It starts drover too, if StartDrover ever has.
func (m *Machine) PowerOn(ctx context.Context) error {
	if m.boot.Load() != nil {
		return nil
	}
	if err := m.powerOn(ctx); err != nil {
		return errors.Join(fmt.Errorf("boot %s: %w", m.Name, err), m.PowerOff())
	}
	if m.Drover == nil {
		return nil
	}
	return m.StartDrover()
}

func (m *Machine) powerOn(ctx context.Context) error {
	if err := m.Host.PowerOn(); err != nil {
		return err
	}
	b, err := newBoot(m.Host)
	if err != nil {
		return err
	}
	m.boot.Store(b)
	for _, step := range []func() error{
		m.setUpNetwork,
		func() error { return b.onThread(m.mountDisk) },
		b.startFirst,
		func() error { return b.onThread(shieldSettings) },
		func() error { return m.do(ctx, "sh", "-c", b.top.mountScript()) },
		// The kubelet's mounts must reach containerd's containers.
		func() error {
			return b.onThread(func() error { return setMount("/", unix.AT_RECURSIVE, unix.MountAttr{Propagation: unix.MS_SHARED}) })
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if _, err := m.Start("containerd"); err != nil {
		return err
	}
	return Await(ctx, "containerd", func() error { return m.do(ctx, "test", "-S", "/run/containerd/containerd.sock") })
}

func (m *Machine) setUpNetwork() error {
	err := m.Sysctl("net/bridge/bridge-nf-call-iptables", "1")
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("pods need the kernel's module br_netfilter: %w", err)
	}
	// Nobody has the router's address, but a Service's address needs a route.
	route := &netlink.Route{Gw: m.lan().Addr(1).AsSlice()}
	return errors.Join(err, m.Sysctl("net/ipv4/ip_forward", "1"), m.Do(func() error { return netlink.RouteReplace(route) }))
}

// PowerOff stops the machine dead, with all its pods.
func (m *Machine) PowerOff() error {
	b := m.boot.Swap(nil)
	if b == nil {
		return nil
	}
	// The host pulls its cable first, so that nobody hears of the processes' end.
	return errors.Join(m.Host.PowerOff(), b.halt())
}

// StartDrover starts `drover run`, now and at each later boot.
func (m *Machine) StartDrover() error {
	p, err := m.Start("drover", "run")
	if err == nil {
		m.Drover = p
	}
	return err
}
