// Package sandbox confines a process: it gets a user of its own, no way to gain
// rights, and a view of the files that lacks drover's.
//
// A replica that names no user inherits all of that from the thread that starts it,
// so there is no helper program. The thread is of no other use afterwards, and ends.
// One of drover's own processes enters a Confinement, which is tighter.
package sandbox

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// OnOwnThread calls do on a thread that ends when do returns.
func OnOwnThread(do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			do()
			return
		}
		// The main thread cannot end. While it is held, the next try gets another.
		defer runtime.UnlockOSThread()
		OnOwnThread(do)
	}()
	<-done
}

// mountsRefused says why this process cannot give a child a view of its own.
var mountsRefused = sync.OnceValue(func() (err error) {
	OnOwnThread(func() { err = detachMounts() })
	return err
})

// HasViews reports whether a View takes effect here. If not, only the modes of
// files keep a process from them.
func HasViews() bool { return mountsRefused() == nil }

// Weakness says what this machine leaves out of the user's sandbox, if anything.
func (u User) Weakness() error {
	switch {
	case !HasViews():
		return fmt.Errorf("only their modes keep it from drover's files, as drover may not mount (%w)", mountsRefused())
	case u.Shared() && !hasSignalScope():
		return errors.New("it can reach other services' processes, as there is only one user ID here, and no Landlock of Linux 6.12")
	}
	return nil
}

// Enter confines all that the calling thread starts with attr. The thread must
// be one of OnOwnThread.
func Enter(view View, attr *syscall.SysProcAttr) error {
	if HasViews() {
		if err := view.mount(); err != nil {
			return fmt.Errorf("hiding drover's files from it: %w", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("clearing its capabilities: %w", err)
	}
	if permitted().has(unix.CAP_NET_BIND_SERVICE) {
		attr.AmbientCaps = []uintptr{unix.CAP_NET_BIND_SERVICE}
	}
	if view.User.Shared() {
		return demoteRoot()
	}
	attr.Credential = view.User.Credential()
	return nil
}

// demoteRoot does for user 0 what another user ID would: a program gets no
// capabilities for being root's, and can neither signal nor inspect strangers.
func demoteRoot() error {
	const noRoot, noRootLocked = 1 << 0, 1 << 1 // capabilities(7), "The securebits flags"
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, noRoot|noRootLocked, 0, 0, 0); err != nil {
		return fmt.Errorf("giving up root's capabilities: %w", err)
	}
	if !hasSignalScope() {
		return nil // see Weakness
	}
	if err := enterLandlock(unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_SIGNAL}, nil); err != nil {
		return fmt.Errorf("setting it apart from other processes: %w", err)
	}
	return nil
}

func hasSignalScope() bool { return landlockVersion() >= landlockScopes }
