// Package shortage tells what this node has run out of from what a peer has done
// wrong, and makes the node's source ports last.
package shortage

import (
	"errors"
	"syscall"
)

// Kind is what the node lacks. It is an error too. The zero value is no shortage.
type Kind string

// The kinds of shortage.
const (
	None        Kind = ""
	Ports       Kind = "source ports"
	Descriptors Kind = "file descriptors"
	Memory      Kind = "memory"
)

func (k Kind) Error() string { return "this node is out of " + string(k) }

// Of returns the shortage that caused an error, if one did. The kernel has no
// error number that means Ports alone, so only this package's connects report that.
func Of(err error) Kind {
	if kind, ok := errors.AsType[Kind](err); ok {
		return kind
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EMFILE, syscall.ENFILE:
		return Descriptors
	case syscall.ENOMEM, syscall.ENOBUFS, syscall.ENOSPC: // the last is epoll's
		return Memory
	}
	return None
}

// OfStart is Of for the error of starting a process, where EAGAIN is a limit on processes.
func OfStart(err error) Kind {
	if errors.Is(err, syscall.EAGAIN) {
		return Memory
	}
	return Of(err)
}
