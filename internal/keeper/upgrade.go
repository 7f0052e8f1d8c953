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
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/keeper/floating"
	"drover/internal/keeper/revisions"
	"drover/internal/keeper/workers"
	"drover/internal/notice"
	"drover/internal/version"
)

// upgrader takes a node through an upgrade, as long as it can still be refused.
type upgrader struct {
	binary   string
	election interface{ Settle(context.Context) error }
	workers  interface {
		Replace(ctx context.Context, binary string) error
	}
	config    func() *config.Config
	reexecute func(upgrades int) error
	failed    func(why string)

	upgrading sync.Mutex
	history   atomic.Pointer[api.Process]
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

func (n *node) openUpgrader(from *handoff) {
	n.upgrader = &upgrader{
		binary: from.Binary, election: n.loop, workers: n.workers, reexecute: n.reexecute,
		config: func() *config.Config { return n.running().cfg },
		failed: func(why string) { n.journal.Record(notice.UpgradeFailed, n.mesh.Self().Name, why) },
	}
	n.upgrader.note(from.Upgrades, from.failure())
}

// note keeps how many upgrades have ended, and why the last one failed if it did.
func (u *upgrader) note(ended int, failure string) {
	u.history.Store(&api.Process{PID: os.Getpid(), Version: version.String(), Upgrades: ended, UpgradeError: failure})
}

func (u *upgrader) process(context.Context, api.None) (api.Process, error) {
	return *u.history.Load(), nil
}

func (n *node) announceStart(from *handoff) {
	switch name := n.mesh.Self().Name; {
	case from == nil:
		n.journal.Record(notice.NodeStarted, name, fmt.Sprintf("started drover %s as %s in the cluster %s", version.String(), name, n.running().cfg.Cluster))
	case from.Failure != "":
		n.upgrader.failed(from.failure())
	default:
		n.journal.Record(notice.NodeUpgraded, name, fmt.Sprintf("upgraded from %s to %s", from.Version, version.String()))
	}
}

// upgrade replaces the worker, which proves that the new binary starts and reads
// the config. Once the answer is out, the keeper replaces itself.
func (u *upgrader) upgrade(ctx context.Context, _ api.None) (api.Process, error) {
	if !u.upgrading.TryLock() {
		return api.Process{}, errors.New("an upgrade is under way")
	}
	before := *u.history.Load()
	fail := func(err error) {
		u.failed(err.Error())
		u.note(before.Upgrades+1, err.Error())
		u.upgrading.Unlock()
	}
	if err := u.replaceWorker(ctx); err != nil {
		fail(err)
		return before, err
	}
	context.AfterFunc(ctx, func() { // the answer has been sent
		fail(fmt.Errorf("the worker was upgraded, but not the keeper: %w", u.reexecute(before.Upgrades+1)))
	})
	return before, nil
}

func (u *upgrader) replaceWorker(ctx context.Context) error {
	settle, cancel := context.WithTimeoutCause(ctx, u.config().DrainTimeout+15*time.Second,
		errors.New("an address is still being handed over, or its command still runs; see `drover status`"))
	defer cancel()
	if err := u.election.Settle(settle); err != nil {
		return err
	}
	err := tryKeeper(ctx, u.binary)
	if err == nil {
		err = u.workers.Replace(ctx, u.binary)
	}
	if err != nil {
		return fmt.Errorf("the binary at %s failed to start, so the old one serves on: %w", u.binary, err)
	}
	return nil
}

// reexecute returns only on failure.
func (n *node) reexecute(upgrades int) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), 10*time.Second, errors.New("an address began to move"))
	defer cancel()
	return n.plane.Suspend(ctx, func(running revisions.Handoff) error {
		return n.web.Without(ctx, func() error {
			return n.kubernetes.Without(ctx, func() error { return n.execute(ctx, upgrades, running) })
		})
	})
}

func (n *node) execute(ctx context.Context, upgrades int, running revisions.Handoff) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	previous, err := unix.Open("/proc/self/exe", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(previous)
	h := &handoff{
		Format: handoffFormat, Binary: n.upgrader.binary, Args: os.Args, ID: n.mesh.Self().ID,
		Bundle: running.Bundle, Secret: running.Secrets[0], Accepted: running.Secrets[1:], SecretFile: running.SecretFile,
		Revision: running.State, Memory: running.Memory, Lock: n.data.lock,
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
			defer signal.Notify(n.reloads, syscall.SIGHUP)
			return n.main.do(func() error { return h.exec(n.upgrader.binary) })
		})
	})
}
