package proc

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drover/internal/order"
)

const stopPoll = 100 * time.Millisecond

// Stop sends SIGTERM to a program's main process, and leaves it to that how the others
// end. The signal goes further only where it would be lost:
//
//   - to the children of a process that ignores it, or has ended without them;
//   - to the command for which a shell has put its trap off;
//   - to processes that had left their parents, once no other is acting on it.
//
// A process that reads from one that is ending, as tee does, waits its turn.
// No process gets it twice. reaper inherits the program's orphans: it is the guard, or
// in a container the main process itself. Stop returns when done is closed.
func Stop(main, reaper int, done <-chan struct{}) {
	root, ok := stat(reaper)
	if !ok {
		return
	}
	s := stop{reaper: root.identity(), told: map[identity]*told{}}
	s.look()
	for _, e := range s.living {
		e.signal(syscall.SIGCONT)
	}
	for _, e := range s.living {
		if e.pid == main {
			s.tell(e)
		}
	}
	for {
		s.passOn()
		select {
		case <-done:
			return
		case <-time.After(stopPoll):
			s.look()
		}
	}
}

// identity tells a process from a later one with its ID.
type identity struct {
	pid     int
	started string
}

func (e entry) identity() identity { return identity{e.pid, e.started} }

type stop struct {
	reaper identity
	living []entry // the reaper and all below it
	told   map[identity]*told
}

// told is a process that has had the signal.
type told struct {
	entry
	ignores  bool
	children []entry // all that it has been seen to have
	// foreground are the children that get the signal if it ignores or defers that.
	foreground []entry
	call       string // the system call in which a shell waited for them
}

func (s *stop) look() {
	s.living = slices.DeleteFunc(descendants(func(e entry) bool { return e.identity() == s.reaper }), func(e entry) bool { return e.ended })
}

func (s *stop) lives(e entry) bool {
	return slices.ContainsFunc(s.living, func(other entry) bool { return other.identity() == e.identity() })
}

// childrenOf leaves out the daemons that the reaper has inherited.
func (s *stop) childrenOf(parent entry) (children []entry) {
	for _, e := range s.living {
		if e.parent == parent.pid && (parent.pid != s.reaper.pid || e.session == parent.session) {
			children = append(children, e)
		}
	}
	return children
}

func (s *stop) tell(processes ...entry) {
	processes = slices.DeleteFunc(slices.Clone(processes), func(e entry) bool { return s.told[e.identity()] != nil || !s.lives(e) })
	slices.SortStableFunc(processes, func(a, b entry) int { return order.FalseFirst(a.pipe(0) != "", b.pipe(0) != "") })
	for _, e := range processes {
		if s.told[e.identity()] != nil || s.fed(e, longestPipeline) {
			continue
		}
		t := &told{entry: e, children: s.childrenOf(e)}
		s.told[e.identity()] = t
		// The first process of a container gets only the signals that it has asked for.
		asked := e.signals("SigCgt") | e.signals("SigBlk")
		t.ignores = e.signals("SigIgn").has(syscall.SIGTERM) || e.pid == s.reaper.pid && !asked.has(syscall.SIGTERM) && !e.inCall(syscall.SYS_RT_SIGTIMEDWAIT)
		if e.isShell() && (e.inCall(syscall.SYS_WAIT4) || e.read("syscall") == "") {
			t.call, t.foreground = e.read("syscall"), slices.DeleteFunc(slices.Clone(t.children), e.startedInBackground)
		}
		e.signal(syscall.SIGTERM)
		if t.ignores {
			t.foreground = slices.Clone(t.children)
			s.tell(t.foreground...)
		}
	}
}

// longestPipeline ends a search among pipes that lead in a circle.
const longestPipeline = 8

// fed reports whether a process reads, through so many pipes at most, from one that is acting on the signal.
func (s *stop) fed(e entry, pipes int) bool {
	input := e.pipe(0)
	return input != "" && pipes > 0 && slices.ContainsFunc(s.living, func(writer entry) bool {
		if writer.pid == e.pid || writer.pipe(1) != input && writer.pipe(2) != input {
			return false
		}
		if t := s.told[writer.identity()]; t != nil {
			return !t.ignores
		}
		return s.fed(writer, pipes-1)
	})
}

// pipe names the pipe that a descriptor is, if it is one.
func (e entry) pipe(fd int) string {
	if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", e.pid, fd)); strings.HasPrefix(target, "pipe:") {
		return target
	}
	return ""
}

func (s *stop) passOn() {
	for _, t := range slices.Collect(maps.Values(s.told)) {
		if !s.lives(t.entry) {
			s.tell(t.children...)
			continue
		}
		for _, child := range s.childrenOf(t.entry) {
			if !slices.Contains(t.children, child) {
				t.children = append(t.children, child)
			}
		}
		if t.ignores || t.defers() {
			s.tell(t.foreground...)
		}
	}
	for _, t := range s.told {
		if !t.ignores && s.lives(t.entry) {
			return
		}
	}
	s.tell(slices.DeleteFunc(slices.Clone(s.living), func(e entry) bool { return e.parent != s.reaper.pid })...)
}

// defers reports whether a shell has taken the signal and gone back to the very same wait,
// which POSIX demands while a foreground command runs. The call's line has the stack
// pointer, so a wait inside a trap is another one.
func (t *told) defers() bool {
	return len(t.foreground) > 0 && !t.signals("ShdPnd").has(syscall.SIGTERM) && t.read("syscall") == t.call
}

func (e entry) inCall(number int) bool {
	return strings.HasPrefix(e.read("syscall"), strconv.Itoa(number)+" ")
}

func (e entry) isShell() bool {
	words := strings.Split(e.read("cmdline"), "\x00")
	if path.Base(words[0]) == "busybox" && len(words) > 1 {
		words = words[1:]
	}
	return slices.Contains([]string{"sh", "ash", "bash", "dash", "ksh"}, strings.TrimPrefix(path.Base(words[0]), "-"))
}

// startedInBackground knows a shell's child by the signals that `&` makes it ignore.
func (e entry) startedInBackground(child entry) bool {
	more := child.signals("SigIgn") &^ e.signals("SigIgn")
	return more.has(syscall.SIGINT) || more.has(syscall.SIGQUIT)
}

// signalSet is a mask of proc_pid_status(5).
type signalSet uint64

func (e entry) signals(field string) signalSet {
	set, _ := strconv.ParseUint(e.field("status", field), 16, 64) // empty once it has ended
	return signalSet(set)
}

func (s signalSet) has(sig syscall.Signal) bool { return s&(1<<(sig-1)) != 0 }
