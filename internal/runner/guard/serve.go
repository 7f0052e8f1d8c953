package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lease"
	"drover/internal/socket"
	"drover/internal/wakeup"
)

// guard is the state that the keeper's connection and the replica's life share.
type guard struct {
	wake chan struct{} // orders have changed

	mu      sync.Mutex
	launch  *Launch
	lease   lease.End // of launch.Fence
	stop    bool
	end     End
	report  Report
	changed chan struct{} // closed and replaced when report changes
	talking sync.WaitGroup
}

// Main is a guard's whole life.
func Main() error {
	runtime.LockOSThread() // keeps the replica's starter off the main thread
	runtime.GOMAXPROCS(2)
	_ = os.WriteFile("/proc/self/comm", []byte("replica-guard"), 0) // else ps calls it "exe"
	file := os.NewFile(ListenerFD, "listener")
	listener, err := net.FileListener(file)
	if err != nil {
		return fmt.Errorf("a guard is started by `drover run`: %w", err)
	}
	file.Close()
	closeInherited()
	g := &guard{wake: make(chan struct{}, 1), changed: make(chan struct{}), report: Report{Protocol: Protocol, Guard: os.Getpid(), Phase: Starting}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	go func() {
		<-signals
		g.obey(Order{Stop: true})
	}()
	go g.accept(listener)

	for patience := time.After(time.Minute); g.orders().launch == nil; {
		select {
		case <-g.wake:
			if o := g.orders(); o.stop && o.launch == nil {
				return nil
			}
		case <-patience:
			return errors.New("the keeper gave no order")
		}
	}
	// Orphans become this process's children, so no part of the replica escapes.
	if !g.orders().launch.isNodeAgent() {
		if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
			return err
		}
	}
	g.live()
	g.tell(func(r *Report) { r.Phase = Done })
	g.talking.Wait()
	return nil
}

// closeInherited closes what a keeper had left open for its successor when it
// started this process, such as the lock on the data folder.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

func (g *guard) accept(listener net.Listener) {
	for conn := range socket.Accepted(listener) {
		g.mu.Lock()
		if g.report.Phase != Done {
			g.talking.Go(func() { g.talk(conn) })
		}
		g.mu.Unlock()
	}
}

// talk serves one keeper, until that goes or has been told the last report.
func (g *guard) talk(conn net.Conn) {
	defer conn.Close()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		for decoder := json.NewDecoder(conn); ; {
			var order Order
			if decoder.Decode(&order) != nil {
				return
			}
			g.obey(order)
		}
	}()
	for {
		g.mu.Lock()
		report, changed := g.report, g.changed
		g.mu.Unlock()
		if json.NewEncoder(conn).Encode(report) != nil || report.Phase == Done {
			return
		}
		select {
		case <-changed:
		case <-gone:
			return
		}
	}
}

func (g *guard) obey(order Order) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if order.Launch != nil {
		if g.launch != nil && g.launch.Fence != order.Launch.Fence {
			g.lease = 0
		}
		g.launch = order.Launch
	}
	g.lease, g.stop = max(g.lease, order.Lease), g.stop || order.Stop
	g.end = order.End
	g.report.ReadyRun, g.report.Stop = order.ReadyRun, g.stop
	wakeup.Raise(g.wake)
}

// orders is what has been ordered so far.
type orders struct {
	launch *Launch
	lease  lease.End
	stop   bool
	end    End
}

func (g *guard) orders() orders {
	g.mu.Lock()
	defer g.mu.Unlock()
	return orders{g.launch, g.lease, g.stop, g.end}
}

func (g *guard) tell(change func(*Report)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.report)
	close(g.changed)
	g.changed = make(chan struct{})
}
