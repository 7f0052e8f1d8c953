package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Uses is what some running processes have in hand.
type Uses struct {
	Reads, Writes []string // files that are open or mapped
	// OtherUser is set if one of them has changed its user from root.
	OtherUser bool
	RawSocket bool
}

// UsesOf looks at the processes that were started with this NAME=value in their
// environment, and at their descendants.
func UsesOf(mark string) (u Uses) {
	raw := rawSockets()
	for _, e := range descendants(func(e entry) bool { return e.has(mark) }) {
		dir := fmt.Sprint("/proc/", e.pid)
		status, _ := os.ReadFile(dir + "/status") // it may have ended
		u.OtherUser = u.OtherUser || len(status) > 0 && !strings.Contains(string(status), "\nUid:\t0\t0\t")
		descriptors, _ := filepath.Glob(dir + "/fd/*")
		for _, fd := range descriptors {
			target, _ := os.Readlink(fd)
			info, err := os.Lstat(fd) // the link's mode is how the file was opened
			switch {
			case raw[target]:
				u.RawSocket = true
			case err != nil || !filepath.IsAbs(target) || strings.HasPrefix(target, dir+"/") || strings.HasSuffix(target, " (deleted)"):
			case info.Mode()&0o200 != 0:
				u.Writes = append(u.Writes, target)
			default:
				u.Reads = append(u.Reads, target)
			}
		}
		maps, _ := os.ReadFile(dir + "/maps")
		for line := range strings.Lines(string(maps)) {
			if _, path, ok := strings.Cut(strings.TrimSpace(line), " /"); ok && !strings.HasSuffix(path, " (deleted)") {
				u.Reads = append(u.Reads, "/"+path)
			}
		}
	}
	return u
}

// rawSockets has those that take CAP_NET_RAW, as /proc/PID/fd names them.
func rawSockets() map[string]bool {
	found := map[string]bool{}
	for table, inodeColumn := range map[string]int{"raw": 9, "raw6": 9, "packet": 8} {
		data, _ := os.ReadFile("/proc/self/net/" + table) // which exist depends on the kernel
		for line := range strings.Lines(string(data)) {
			if fields := strings.Fields(line); len(fields) > inodeColumn {
				found["socket:["+fields[inodeColumn]+"]"] = true
			}
		}
	}
	return found
}
