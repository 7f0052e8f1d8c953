package sandbox

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// denyUnixSockets keeps the calling thread from making sockets that could connect to a
// file, such as drover's control socket or a container engine's. Those let in their
// owner, and Landlock does not stand in the way. Socket pairs still work.
func denyUnixSockets() error {
	// These are all little-endian, and have no socketcall(2).
	architecture, known := map[string]uint32{
		"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64,
		"arm": unix.AUDIT_ARCH_ARM, "riscv64": unix.AUDIT_ARCH_RISCV64,
	}[runtime.GOARCH]
	if !known {
		return nil
	}
	const (
		numberAt, architectureAt, firstArgumentAt = 0, 4, 16 // in struct seccomp_data
		x32Calls                                  = 1 << 30

		load     = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifFrom   = unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K
		conclude = unix.BPF_RET | unix.BPF_K
	)
	// Jt and Jf count the lines to skip.
	filter := []unix.SockFilter{
		{Code: load, K: architectureAt},
		{Code: ifEqual, K: architecture, Jf: 6},
		{Code: load, K: numberAt},
		{Code: ifFrom, K: x32Calls, Jt: 4},
		{Code: ifEqual, K: unix.SYS_IO_URING_SETUP, Jt: 3}, // a ring can make sockets too
		{Code: ifEqual, K: unix.SYS_SOCKET, Jf: 3},
		{Code: load, K: firstArgumentAt},
		{Code: ifEqual, K: unix.AF_UNIX, Jf: 1},
		{Code: conclude, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)},
		{Code: conclude, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, kernels before 5.16 slow a filtered process down against Spectre.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	if errno != 0 && errno != unix.ENOSYS && errno != unix.EINVAL { // a kernel may be built without filters
		return errno
	}
	return nil
}
