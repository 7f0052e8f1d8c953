package sandbox

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The versions of Landlock's interface that brought what is used here.
const (
	landlockFiles    = 1 // Linux 5.13
	landlockTruncate = 3
	landlockScopes   = 6 // Linux 6.12
)

// landlockVersion is 0 where the kernel has no Landlock.
func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// enterLandlock puts the calling thread in a domain where, of all that rules handles,
// it may only read and run what lies at or below the readable paths. Any domain also
// rules out ptrace, and so /proc/PID/mem and /proc/PID/environ, outside it.
func enterLandlock(rules unix.LandlockRulesetAttr, readable []string) error {
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&rules)), unsafe.Sizeof(rules), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	for _, path := range readable {
		if err := allowReading(fd, path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func allowReading(ruleset uintptr, path string) error {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil //nolint:nilerr // this machine has no such file
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	rule := unix.LandlockPathBeneathAttr{
		Allowed_access: unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE,
		Parent_fd:      int32(file.Fd()),
	}
	if info.IsDir() {
		rule.Allowed_access |= unix.LANDLOCK_ACCESS_FS_READ_DIR
	}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 && errno != unix.EBADFD { // the file is in memory alone, where Landlock has no say
		return errno
	}
	return nil
}

// readOnly leaves the calling thread no files but the readable ones, and no signals to others.
func readOnly(readable []string) error {
	version := landlockVersion()
	if version < landlockFiles {
		return nil // see Confinement.Weakness
	}
	rules := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_MAKE_SYM<<1 - 1} // all of the first version
	if version >= landlockTruncate {
		rules.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if version >= landlockScopes {
		rules.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	return enterLandlock(rules, readable)
}
