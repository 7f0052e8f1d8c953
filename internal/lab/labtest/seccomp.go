package labtest

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FailCall makes the kernel fail a system call with errno whenever one of its arguments,
// counted from 0, has this value. That holds for the whole process, and for good.
func FailCall(call, argument, value uint32, errno unix.Errno) error {
	const (
		load        = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		jumpIfEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		argumentsAt = 16 // in struct seccomp_data; little-endian machines have the low half first
	)
	filter := []unix.SockFilter{
		{Code: load},
		{Code: jumpIfEqual, K: call, Jf: 3},
		{Code: load, K: argumentsAt + 8*argument},
		{Code: jumpIfEqual, K: value, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, failed := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if failed != 0 {
		return failed
	}
	return nil
}
