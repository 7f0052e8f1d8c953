package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/revisions"
	"drover/internal/keeper/workers"
	"drover/internal/notice"
	"drover/internal/version"
)

// upgrades is the history of a process's upgrades.
type upgrades struct {
	binary    string
	previous  string // the version before this one, if it was upgraded
	upgrading sync.Mutex

	historyMu sync.Mutex
	ended     int
	failure   string
}

// binaryPath is where the running binary was found, before symbolic links.
func binaryPath() string {
	self, _ := os.Executable() // an upgrade reports an empty path as missing
	path, err := exec.LookPath(os.Args[0])
	if err == nil {
		path, err = filepath.Abs(path)
	}
	named, _ := os.Stat(path)
	if running, _ := os.Stat("/proc/self/exe"); err != nil || !os.SameFile(named, running) {
		return self
	}
	return path
}

func (u *upgrades) continueFrom(h *handoff) {
	u.binary, u.previous, u.ended = h.Binary, h.Version, h.Upgrades
	if h.Failure != "" {
		u.failure = "the new binary failed to start, so the old keeper serves on: " + h.Failure
	}
}

func (u *upgrades) process(context.Context, api.None) (api.Process, error) {
	u.historyMu.Lock()
	defer u.historyMu.Unlock()
	return api.Process{PID: os.Getpid(), Version: version.String(), Upgrades: u.ended, UpgradeError: u.failure}, nil
}

func (n *node) announceStart() {
	switch name := n.mesh.Self().Name; {
	case n.failure != "":
		n.journal.Record(notice.UpgradeFailed, name, n.failure)
	case n.previous != "":
		n.journal.Record(notice.NodeUpgraded, name, fmt.Sprintf("upgraded from %s to %s", n.previous, version.String()))
	default:
		n.journal.Record(notice.NodeStarted, name, fmt.Sprintf("started drover %s as %s in the cluster %s", version.String(), name, n.running().cfg.Cluster))
	}
}

// upgrade replaces the worker, which proves that the new binary starts and reads
// the config. Once the answer is out, the keeper replaces itself.
func (n *node) upgrade(ctx context.Context, _ api.None) (api.Process, error) {
	if !n.upgrading.TryLock() {
		return api.Process{}, errors.New("an upgrade is under way")
	}
	before, _ := n.process(ctx, api.None{})
	settle, cancel := context.WithTimeoutCause(ctx, n.running().cfg.DrainTimeout+15*time.Second,
		errors.New("an address is still being handed over, or its command still runs; see `drover status`"))
	defer cancel()
	err := n.loop.Settle(settle)
	if err == nil {
		if err = tryKeeper(ctx, n.binary); err == nil {
			err = n.workers.Replace(ctx, n.binary)
		}
		if err != nil {
			err = fmt.Errorf("the binary at %s failed to start, so the old one serves on: %w", n.binary, err)
		}
	}
	if err != nil {
		n.endUpgrade(err)
		return before, err
	}
	go func() {
		<-ctx.Done() // the answer has been sent
		n.endUpgrade(fmt.Errorf("the worker was upgraded, but not the keeper: %w", n.reexecute(before.Upgrades+1)))
	}()
	return before, nil
}

func (n *node) endUpgrade(err error) {
	n.journal.Record(notice.UpgradeFailed, n.mesh.Self().Name, err.Error())
	n.historyMu.Lock()
	n.ended, n.failure = n.ended+1, err.Error()
	n.historyMu.Unlock()
	n.upgrading.Unlock()
}

// reexecute returns only on failure.
func (n *node) reexecute(upgrades int) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), 10*time.Second, errors.New("an address began to move"))
	defer cancel()
	return n.plane.Suspend(ctx, func(config revisions.Handoff) error {
		return n.web.Without(ctx, func() error {
			return n.kubernetes.Without(ctx, func() error { return n.execute(ctx, upgrades, config) })
		})
	})
}

func (n *node) execute(ctx context.Context, upgrades int, config revisions.Handoff) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	previous, err := unix.Open("/proc/self/exe", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(previous)
	h := &handoff{
		Format: handoffFormat, Binary: n.binary, Args: os.Args, ID: n.mesh.Self().ID,
		Bundle: config.Bundle, Secret: config.Secrets[0], Accepted: config.Secrets[1:], SecretFile: config.SecretFile,
		Revision: config.State, Memory: config.Memory, Lock: n.data.lock,
		Upgrades: upgrades, Version: version.String(), Previous: previous, Kubernetes: n.running().kubernetes,
	}
	h.Admin = n.admin.Handoff()
	control, err := n.control.SyscallConn()
	if err == nil {
		err = control.Control(func(fd uintptr) { h.Control = int(fd) })
	}
	if err != nil {
		return err
	}
	return n.workers.Suspend(func(children *workers.Handoff) error {
		return n.loop.Suspend(ctx, func(addresses *floating.Handoff) error {
			h.Workers, h.Floating, h.Events = children, addresses, n.journal.Events("")
			n.log.Flush()
			// Until the next keeper is ready for it, SIGHUP would kill it.
			signal.Ignore(syscall.SIGHUP)
			defer signal.Notify(n.signals, syscall.SIGHUP)
			return n.main.do(func() error { return h.exec(n.binary) })
		})
	})
}
