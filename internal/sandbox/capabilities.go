package sandbox

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Capabilities is a set, with a bit for each as in /proc/PID/status.
type Capabilities uint64

// CapabilitiesOf makes a set of numbers such as unix.CAP_NET_RAW.
func CapabilitiesOf(numbers ...int) (set Capabilities) {
	for _, number := range numbers {
		set |= 1 << number
	}
	return set
}

func (c Capabilities) has(numbers ...int) bool { return CapabilitiesOf(numbers...)&^c == 0 }

// permitted returns the calling thread's.
func permitted() Capabilities {
	var halves [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &halves[0]) // if it fails, there are none
	return Capabilities(halves[1].Permitted)<<32 | Capabilities(halves[0].Permitted)
}

// bound takes all others out of the calling thread's bounding set.
func (c Capabilities) bound() error {
	for number := 0; ; number++ {
		if c.has(number) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(number), 0, 0, 0)
		if errors.Is(err, unix.EINVAL) { // the kernel knows no more
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// keep leaves the calling thread these, which last through an exec, and some that do not.
func (c Capabilities) keep(untilExec Capabilities) error {
	var halves [2]unix.CapUserData
	for i := range halves {
		now := uint32((c | untilExec) >> (32 * i))
		halves[i] = unix.CapUserData{Effective: now, Permitted: now, Inheritable: uint32(c >> (32 * i))}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &halves[0]); err != nil {
		return err
	}
	for number := range unix.CAP_LAST_CAP + 1 {
		if !c.has(number) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, uintptr(number), 0, 0); err != nil {
			return err
		}
	}
	return nil
}
