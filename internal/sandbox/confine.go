package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Confinement is what one of drover's own processes is left with: a user of its own, no
// way to gain rights, and no files but the system's, to read. Each part takes effect where
// the machine allows it, and the others stand in for one that it does not.
type Confinement struct {
	// Number tells the processes apart, from 0. Each has another user.
	Number int
	// Capabilities are kept, if the process has them.
	Capabilities Capabilities
	// Private files and folders are out of reach whatever their modes. The paths are absolute.
	Private []string
	// Shown files and folders can be read, if their own modes allow it.
	Shown []string
}

// processRanges are unused as ranges are, and apart from those.
var processRanges = []idRange{{0x7100_0000, 1 << 8}, {65520, 12}}

// user is shared if this process cannot change users, or its keeper could not kill another's.
func (c Confinement) user() User {
	r, ok := firstUsable(processRanges)
	if !ok || !permitted().has(unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_KILL) {
		return 0
	}
	skip := c.Number
	for id := r.first; id < r.first+r.count; id++ {
		if User(id).hasAccount() {
			continue
		}
		if skip == 0 {
			return User(id)
		}
		skip--
	}
	return 0
}

// Weakness says why confined processes could read private files here, if they could.
func (c Confinement) Weakness() error {
	if landlockVersion() >= landlockFiles || HasViews() || !c.user().Shared() {
		return nil
	}
	return errors.New("the kernel has no Landlock, and drover lacks one of CAP_SETUID, CAP_SETGID and CAP_KILL, or a spare user ID")
}

// Enter confines the calling thread, which must be locked and go on to execute binary.
// That ends the other threads, and the program starts with no memory of this one.
func (c Confinement) Enter(binary string) error {
	user := c.user()
	hidden, exposed := hide(c.Private)
	if (View{User: user, Hidden: hidden, Shown: c.Shown}).mount() != nil { // as in most containers
		exposed = PlacesOf(c.Private...)
	} else {
		releaseDisks(slices.Concat(nameFiles, systemFiles, c.Shown, c.Private, hidden))
	}
	if err := os.Chdir("/"); err != nil { // it may be under a cover
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	if err := readOnly(append(readable(c.Shown, exposed, !user.Shared()), binary)); err != nil {
		return fmt.Errorf("entering Landlock: %w", err)
	}
	if user.Shared() {
		if err := denyUnixSockets(); err != nil {
			return fmt.Errorf("filtering system calls: %w", err)
		}
	}
	if err := c.giveUpRights(user, binary); err != nil {
		return fmt.Errorf("giving up rights: %w", err)
	}
	return nil
}

// giveUpRights needs no_new_privs: with it, not even root gets anything back by an exec.
func (c Confinement) giveUpRights(user User, binary string) error {
	had := permitted()
	kept := c.Capabilities & had
	if had.has(unix.CAP_SETPCAP) {
		// The kernel does not run a file whose own capabilities are out of bounds.
		if err := (kept | fileCapabilities(binary)).bound(); err != nil {
			return err
		}
	}
	// A user namespace may forbid it even to those with CAP_SETGID.
	if err := syscall.Setgroups(nil); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	if user.Shared() {
		return kept.keep(0)
	}
	if err := user.become(); err != nil {
		return err
	}
	if info, err := os.Stat(binary); err == nil && info.Mode()&fs.FileMode(Run) == 0 {
		return kept.keep(had & CapabilitiesOf(unix.CAP_DAC_OVERRIDE)) // a binary that is root's alone
	}
	return kept.keep(0)
}

// become changes the process's user. The calling thread keeps its permitted capabilities.
func (u User) become() error {
	if err := unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := syscall.Setresgid(int(u), int(u), int(u)); err != nil {
		return err
	}
	return syscall.Setresuid(int(u), int(u), int(u))
}
