package kernel

import (
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// loopback is the index of that interface in every network namespace.
const loopback = 1

// program is a Path's hold on the programs in the kernel.
type program struct {
	maps     map[string]*ebpf.Map
	raw      rawSockets
	attached map[uint32]bool // by interface

	flows, replies, strangers *ebpf.Map

	fronts   *mirror[ip, front]
	services *mirror[endpoint, service]
	backends *mirror[endpoint, uint32]
	routes   *mirror[ip, uint32]
}

// newProgram takes over the descriptors, also if it fails.
func newProgram(e Equipment) (*program, error) {
	if len(e.FDs) != len(e.Names) {
		closeAll(e.FDs)
		return nil, unix.EMFILE // the kernel has left some out
	}
	m := map[string]*ebpf.Map{}
	p := &program{maps: m, raw: rawSockets{}, attached: map[uint32]bool{}}
	for i, name := range e.Names {
		if at := slices.IndexFunc(rawKinds, func(k rawKind) bool { return k.String() == name }); at >= 0 {
			p.raw[rawKinds[at]] = os.NewFile(uintptr(e.FDs[i]), name)
			continue
		}
		opened, err := ebpf.NewMapFromFD(e.FDs[i])
		if err != nil {
			closeAll(e.FDs[i+1:])
			p.close()
			return nil, err
		}
		m[name] = opened
	}
	p.flows, p.replies, p.strangers = m["flows"], m["replies"], m["strangers"]
	p.fronts, p.services = newMirror[ip, front](m["fronts"]), newMirror[endpoint, service](m["services"])
	p.backends, p.routes = newMirror[endpoint, uint32](m["backends"]), newMirror[ip, uint32](m["routes"])
	return p, nil
}

// attach asks only when an interface is new, or has gone.
func (p *program) attach(wanted map[uint32]bool, h *host, privileges Privileges) error {
	next := maps.Clone(p.attached)
	maps.DeleteFunc(next, func(index uint32, _ bool) bool { _, exists := h.links[index]; return !exists })
	maps.Copy(next, wanted)
	if maps.Equal(next, p.attached) {
		return nil
	}
	err := privileges.Attach(slices.Sorted(maps.Keys(wanted)))
	if err == nil {
		p.attached = next
	}
	return err
}

// close lets go of everything. What the locker holds stays in the kernel.
func (p *program) close() {
	belongings{maps: p.maps}.close()
	for _, socket := range p.raw {
		socket.Close()
	}
}

// A mirror is a map that the worker fills, and remembers the content of.
type mirror[K, V comparable] struct {
	*ebpf.Map
	written map[K]V
}

func newMirror[K, V comparable](m *ebpf.Map) *mirror[K, V] {
	written := map[K]V{}
	var (
		key   K
		value V
	)
	for entries := m.Iterate(); entries.Next(&key, &value); {
		written[key] = value
	}
	return &mirror[K, V]{m, written}
}

func (m *mirror[K, V]) put(key K, value V) error {
	if old, ok := m.written[key]; ok && old == value {
		return nil
	}
	if err := m.Put(&key, &value); err != nil {
		return err
	}
	m.written[key] = value
	return nil
}

// keep removes the entries that are not wanted.
func (m *mirror[K, V]) keep(wanted func(K) bool) {
	for key := range m.written {
		if !wanted(key) {
			_ = m.Delete(&key) // it fails only if the key is gone
			delete(m.written, key)
		}
	}
}

// become makes the map hold exactly these entries.
func (m *mirror[K, V]) become(wanted map[K]V) error {
	m.keep(func(key K) bool { _, ok := wanted[key]; return ok })
	for key, value := range wanted {
		if err := m.put(key, value); err != nil {
			return err
		}
	}
	return nil
}

// walk visits all entries of a large map, a batch at a time.
func walk[K, V any](m *ebpf.Map, visit func([]K, []V)) error {
	const batch = 512
	keys, values := make([]K, batch), make([]V, batch)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := m.BatchLookup(cursor, keys, values, nil)
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
		visit(keys[:n], values[:n])
		if err != nil {
			return nil //nolint:nilerr // that error marks the last batch
		}
	}
}
