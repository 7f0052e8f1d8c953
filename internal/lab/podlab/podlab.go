// Package podlab turns lab hosts into blank machines that can run pods: each has
// containerd, runc, the CNI plug-ins, Kubernetes' programs and drover, and nothing set up.
//
// A kubelet takes a whole machine for its own. So each of these has its own processes,
// cgroups and disk, and sees the real machine's files and kernel settings read-only.
// A privileged pod gets past that: Close reports a setting that has changed.
package podlab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/wakeup"
)

// Patience is how long anything may take on a busy machine.
const Patience = 5 * time.Minute

// Lab is some machines and a client, on one LAN.
type Lab struct {
	*lab.Lab
	Machines []*Machine // n1, n2, ...
	Client   *lab.Host

	cluster  *Cluster // nil before Found
	settings []setting
}

// ForTest is New for a test. It shows the cluster's state if the test fails.
func ForTest(t testing.TB, drover string, machines int) *Lab {
	t.Helper()
	labtest.Need(t, programs()...)
	l, err := New(t.Context(), labtest.New(t).Lab, drover, machines)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.Describe(context.Background()))
		}
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	return l
}

// New adds the machines and the client to an empty lab, and boots them.
// drover is the absolute path of the binary.
func New(ctx context.Context, network *lab.Lab, drover string, machines int) (*Lab, error) {
	l := &Lab{Lab: network, settings: readSettings()}
	if err := l.populate(ctx, drover, machines); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) populate(ctx context.Context, drover string, machines int) error {
	for i := range machines {
		host, err := l.AddHost(fmt.Sprint("n", i+1))
		if err != nil {
			return err
		}
		m := &Machine{Host: host, shared: l.Dir()}
		if err := m.install(drover); err != nil {
			return err
		}
		l.Machines = append(l.Machines, m)
	}
	var err error
	l.Client, err = l.AddHost("client")
	if err != nil {
		return err
	}
	archive := filepath.Join(l.Dir(), "images.tar")
	if err := writeArchive(archive, baseImages()...); err != nil {
		return err
	}
	defer func() { _ = os.Remove(archive) }()
	return Each(l.Machines, func(m *Machine) error {
		if err := m.PowerOn(ctx); err != nil {
			return err
		}
		return m.load(ctx, archive)
	})
}

// Close cuts the machines' power. It fails if a setting of the real machine's kernel has changed.
func (l *Lab) Close() error {
	return errors.Join(Each(l.Machines, (*Machine).PowerOff), checkSettings(l.settings))
}

// Each calls fn for all the machines at once.
func Each(machines []*Machine, fn func(*Machine) error) error {
	errs := make([]error, len(machines))
	var running sync.WaitGroup
	for i, m := range machines {
		running.Go(func() { errs[i] = fn(m) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// Await repeats try until it succeeds, and returns its last error after Patience.
func Await(ctx context.Context, what string, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		if !wakeup.Sleep(ctx, 300*time.Millisecond) {
			return fmt.Errorf("waited in vain for %s: %w", what, err)
		}
	}
}
