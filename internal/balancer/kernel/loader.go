package kernel

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // the compiled programs
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

//go:generate bpf/build

//go:embed bpf/forward.o
var object []byte

// Build identifies the programs of one binary, and the meaning of their maps.
type Build string

// OwnBuild is that of this binary.
func OwnBuild() Build { return Build(fmt.Sprintf("%d-%x", layoutVersion, sha256.Sum256(object))) }

// Privileges are all that a Path cannot do as an ordinary user. A Loader has them.
type Privileges interface {
	// Load puts the programs in the kernel, unless they are there.
	Load(Build) (Equipment, error)
	// Attach puts them on these interfaces, ahead of those of others. They stay on an
	// interface for as long as it exists, since flows may still use it.
	Attach(links []uint32) error
	// Unload takes them out of the kernel, with all flows.
	Unload() error
}

// Equipment is the maps and the raw sockets. It has neither the programs nor the hooks:
// whoever has their descriptors can attach them anywhere.
type Equipment struct {
	Refusal string   `json:"refusal,omitempty"` // why the kernel does not take the programs
	Names   []string `json:"names"`
	FDs     []int    `json:"-"` // by name; they are the receiver's to close
}

// Descriptors is for sending them along.
func (e *Equipment) Descriptors() *[]int { return &e.FDs }

// A hook is one direction of an interface.
type hook struct {
	Link   uint32 `json:"link"`
	Egress bool   `json:"egress"`
}

// A Loader keeps the programs in the kernel, and their maps and hooks in a locker. Only
// one at a time may use a locker.
type Loader struct {
	locker Locker

	mu     sync.Mutex
	loaded *ebpf.Collection // nil until a Path asks
	hooks  map[hook]link.Link
}

// NewLoader takes over a locker's descriptor.
func NewLoader(locker Locker) *Loader { return &Loader{locker: locker} }

// Load is that of Privileges.
func (l *Loader) Load(build Build) (e Equipment, err error) {
	if build != OwnBuild() {
		return e, errors.New("the installed binary is no longer the worker's; run `drover upgrade`")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return Equipment{Refusal: explain(err)}, nil
	}
	for name, m := range l.loaded.Maps {
		fd, err := unix.FcntlInt(uintptr(m.FD()), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			closeAll(e.FDs)
			return Equipment{}, err
		}
		e.Names, e.FDs = append(e.Names, name), append(e.FDs, fd)
	}
	for _, kind := range rawKinds {
		if fd, err := kind.open(); err == nil { // the host may lack IPv6, or drover CAP_NET_RAW
			e.Names, e.FDs = append(e.Names, kind.String()), append(e.FDs, fd)
		}
	}
	return e, nil
}

// load goes on with the maps and hooks that a predecessor has left, unless those are of
// another layout. It empties the locker on a failure.
func (l *Loader) load() (err error) {
	if l.loaded != nil {
		return nil
	}
	defer func() {
		if err != nil {
			l.release()
			l.locker.empty()
		}
	}()
	left := l.locker.fetch()
	defer left.close()
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return err
	}
	l.loaded, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: left.maps})
	if err != nil && len(left.maps) > 0 {
		l.loaded, err = ebpf.NewCollection(spec)
	}
	if err != nil {
		return err
	}
	l.hooks = map[hook]link.Link{}
	for at, attached := range left.hooks {
		if code, _ := l.codeFor(at); attached.Update(code) == nil {
			l.hooks[at] = attached
			delete(left.hooks, at)
		}
	}
	return l.store()
}

func (l *Loader) store() error {
	return l.locker.store(belongings{maps: l.loaded.Maps, hooks: l.hooks})
}

func (l *Loader) codeFor(at hook) (*ebpf.Program, ebpf.AttachType) {
	if at.Egress {
		return l.loaded.Programs["hold_resets"], ebpf.AttachTCXEgress
	}
	return l.loaded.Programs["forward"], ebpf.AttachTCXIngress
}

// Attach is that of Privileges.
func (l *Loader) Attach(links []uint32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.load() // the Path may have its maps from an earlier Loader
	if err == nil {
		err = errors.Join(l.attach(links), l.store())
	}
	if err != nil {
		return errors.New(explain(err))
	}
	return nil
}

func (l *Loader) attach(links []uint32) error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	names := map[uint32]string{}
	for _, each := range interfaces {
		names[uint32(each.Index)] = each.Name
	}
	for _, at := range slices.Collect(maps.Keys(l.hooks)) {
		if names[at.Link] == "" {
			l.hooks[at].Close()
			delete(l.hooks, at)
		}
	}
	for _, index := range links {
		for _, at := range []hook{{index, true}, {index, false}} {
			if l.hooks[at] != nil {
				continue
			}
			code, direction := l.codeFor(at)
			attached, err := link.AttachTCX(link.TCXOptions{Interface: int(index), Program: code, Attach: direction, Anchor: link.Head()})
			if err != nil {
				return fmt.Errorf("%s: %w", names[index], err)
			}
			l.hooks[at] = attached
		}
	}
	return nil
}

// Unload is that of Privileges.
func (l *Loader) Unload() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release()
	l.locker.empty()
	return nil
}

// Close lets go of everything. What the locker holds stays in the kernel.
func (l *Loader) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release()
	unix.Close(int(l.locker))
	l.locker = -1
}

func (l *Loader) release() {
	belongings{hooks: l.hooks}.close()
	if l.loaded != nil {
		l.loaded.Close()
	}
	l.loaded, l.hooks = nil, nil
}

// explain words a failure to load or attach as a reason for using the proxy.
func explain(err error) string {
	switch {
	case errors.Is(err, unix.EPERM):
		return "drover may not load eBPF programs; it needs root, or CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN"
	case errors.Is(err, ebpf.ErrNotSupported), errors.Is(err, unix.ENOSYS):
		return fmt.Sprintf("it needs Linux 6.6 or later, with eBPF (%v)", err)
	}
	return fmt.Sprintf("the kernel refuses drover's eBPF program (%v)", err)
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
