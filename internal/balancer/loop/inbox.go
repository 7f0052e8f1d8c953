package loop

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// inbox carries functions from other goroutines to the loop.
type inbox struct {
	mu      sync.Mutex
	bell    int // an eventfd; -1 once the loop has stopped
	pending []func()
}

// Post has the loop run fn, after all that was posted before. A stopped loop
// runs nothing.
func (l *Loop) Post(fn func()) {
	in := &l.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.bell < 0 {
		return
	}
	in.pending = append(in.pending, fn)
	if len(in.pending) == 1 {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(in.bell, one[:]) // fails only after 2^64 rings
	}
}

// Call is Post, and waits until fn has run or the loop has stopped. It must not
// be called from a loop.
func (l *Loop) Call(fn func()) {
	ran := make(chan struct{})
	l.Post(func() {
		fn()
		close(ran)
	})
	select {
	case <-ran:
	case <-l.done:
	}
}

func (in *inbox) open(l *Loop) error {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	// Each write is an edge, so the counter need never be read.
	if _, err := l.Watch(bell, unix.EPOLLIN|unix.EPOLLET, in); err != nil {
		unix.Close(bell)
		return err
	}
	in.bell = bell
	return nil
}

// Ready runs what has been posted.
func (in *inbox) Ready(Events) {
	in.mu.Lock()
	batch := in.pending
	in.pending = nil
	in.mu.Unlock()
	for _, fn := range batch {
		fn()
	}
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	unix.Close(in.bell)
	in.bell, in.pending = -1, nil
}
