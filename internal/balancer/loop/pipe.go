package loop

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	pipeSize     = 256 << 10
	smallestPipe = 64 << 10
	// maxPipes bounds the descriptors and kernel memory that slow readers can
	// pin on one loop. Past it, data is copied.
	maxPipes = 32
	// pipeRest is how long unused pipes are kept.
	pipeRest = time.Second
)

// pipe is the kernel buffer through which splice moves data.
type pipe struct {
	in, out int32
	filled  int
}

// pipeStock is a loop's pipes.
type pipeStock struct {
	empty []*pipe
	open  int
	timer Timer
}

// takePipe returns an empty pipe, or nil if there is none to be had.
func (l *Loop) takePipe() *pipe {
	stock := &l.pipes
	if last := len(stock.empty) - 1; last >= 0 {
		p := stock.empty[last]
		stock.empty = stock.empty[:last]
		return p
	}
	var fds [2]int
	if stock.open >= maxPipes || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	stock.open++
	p := &pipe{out: int32(fds[0]), in: int32(fds[1])}
	if !l.Affordable(fds[1]) || !p.enlarge() {
		stock.close(p)
		return nil
	}
	return p
}

// enlarge reports whether the pipe is worth using. A user who is over
// fs.pipe-user-pages-soft gets only pipes of two pages, and copying is faster than those.
func (p *pipe) enlarge() bool {
	if _, err := unix.FcntlInt(uintptr(p.in), unix.F_SETPIPE_SZ, pipeSize); err == nil {
		return true
	}
	size, _ := unix.FcntlInt(uintptr(p.in), unix.F_GETPIPE_SZ, 0) // it is -1 on an error
	return size >= smallestPipe
}

func (l *Loop) returnPipe(p *pipe) {
	stock := &l.pipes
	if p.filled > 0 {
		stock.close(p) // its data must never reach another connection
		return
	}
	stock.empty = append(stock.empty, p)
	if stock.timer.position == 0 {
		l.Schedule(&stock.timer, pipeRest, stock)
	}
}

// Expire closes the pipes that are not in use.
func (s *pipeStock) Expire() {
	for _, p := range s.empty {
		s.close(p)
	}
	s.empty = nil
}

func (s *pipeStock) close(p *pipe) {
	unix.Close(int(p.in))
	unix.Close(int(p.out))
	s.open--
}
