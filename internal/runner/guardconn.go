package runner

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"drover/internal/child"
	"drover/internal/disk"
	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

// GuardCommand is the argument at which the running binary must call guard.Main.
const GuardCommand = "guard"

// socketFile is in a replica's folder from a guard's start until all has ended.
const socketFile = "guard.sock"

// guardConn is a connection to a guard. None of its methods block, so a frozen guard
// holds up nothing else.
type guardConn struct {
	conn    net.Conn
	pending chan struct{}
	heard   chan struct{} // closed at the first report, or at the end
	over    chan struct{} // closed at the end

	mu     sync.Mutex
	order  guard.Order // the next to send
	report guard.Report
	ended  bool
}

// dial returns nil if the folder has no living guard. changed is called for each
// report, and when the guard has ended.
func dial(dir string, changed func()) (l *guardConn, err error) {
	l = &guardConn{pending: make(chan struct{}, 1), heard: make(chan struct{}), over: make(chan struct{})}
	l.conn, err = disk.Dial(context.Background(), filepath.Join(dir, socketFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	go l.write()
	go l.read(changed)
	return l, nil
}

// spawn starts a guard for dir, which must have none.
func spawn(dir string, key Key) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	listener, err := disk.Listen(filepath.Join(dir, socketFile))
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	return child.Detach(socket, GuardCommand, key.Name()) // its connection waits for it
}

func (l *guardConn) read(changed func()) {
	heard := sync.OnceFunc(func() { close(l.heard) })
	var process *os.Process
	for decoder := json.NewDecoder(l.conn); ; {
		var report guard.Report
		if decoder.Decode(&report) != nil {
			break
		}
		if process == nil && report.Guard > 0 {
			process, _ = os.FindProcess(report.Guard) // always succeeds
		}
		l.mu.Lock()
		l.report = report
		l.mu.Unlock()
		heard()
		changed()
	}
	l.close()
	close(l.over)
	l.mu.Lock()
	l.ended = true
	l.mu.Unlock()
	heard()
	changed()
	if process != nil {
		// A guard stays this process's child through an upgrade. The handle
		// is a pidfd, so for any other this fails at once.
		_, _ = process.Wait()
		_ = process.Release()
	}
}

func (l *guardConn) write() {
	for encoder := json.NewEncoder(l.conn); ; {
		select {
		case <-l.over:
			return
		case <-l.pending:
		}
		l.mu.Lock()
		order := l.order
		l.order.Launch = nil
		l.mu.Unlock()
		if encoder.Encode(order) != nil {
			return // read finds out why
		}
	}
}

// send replaces an order that is still to be sent, but keeps its Launch.
func (l *guardConn) send(order guard.Order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	order.Protocol = guard.Protocol
	if order.Launch == nil {
		order.Launch = l.order.Launch
	}
	l.order = order
	wakeup.Raise(l.pending)
}

// awaitReport waits for the guard's first word.
func (l *guardConn) awaitReport(patience time.Duration) {
	wakeup.Wait(context.Background(), l.heard, patience)
}

func (l *guardConn) state() (report guard.Report, ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.report, l.ended
}

func (l *guardConn) close() { l.conn.Close() }
