package kernel

import (
	"bytes"
	_ "embed" // the compiled programs
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

//go:generate bpf/build

//go:embed bpf/forward.o
var object []byte

// loopback is the index of that interface in every network namespace.
const loopback = 1

// A hook is one direction of an interface.
type hook struct {
	Link   uint32 `json:"link"`
	Egress bool   `json:"egress"`
}

// program is the two programs in the kernel, with their maps and their hooks.
type program struct {
	*ebpf.Collection
	hooks map[hook]link.Link

	flows, replies, strangers *ebpf.Map

	fronts   *mirror[ip, front]
	services *mirror[endpoint, service]
	backends *mirror[endpoint, uint32]
	routes   *mirror[ip, uint32]
}

// load puts the programs in the kernel. They go on with the maps and hooks that a
// predecessor has left, unless those are of another layout. It closes what it does
// not keep of them.
func load(left belongings) (*program, error) {
	defer left.close()
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: left.maps})
	if err != nil && len(left.maps) > 0 {
		collection, err = ebpf.NewCollection(spec)
	}
	if err != nil {
		return nil, err
	}
	m := collection.Maps
	p := &program{
		Collection: collection, hooks: map[hook]link.Link{},
		flows: m["flows"], replies: m["replies"], strangers: m["strangers"],
		fronts: newMirror[ip, front](m["fronts"]), services: newMirror[endpoint, service](m["services"]),
		backends: newMirror[endpoint, uint32](m["backends"]), routes: newMirror[ip, uint32](m["routes"]),
	}
	for at, l := range left.hooks {
		if code, _ := p.codeFor(at); l.Update(code) == nil {
			p.hooks[at] = l
			delete(left.hooks, at)
		}
	}
	return p, nil
}

func (p *program) codeFor(at hook) (*ebpf.Program, ebpf.AttachType) {
	if at.Egress {
		return p.Programs["hold_resets"], ebpf.AttachTCXEgress
	}
	return p.Programs["forward"], ebpf.AttachTCXIngress
}

// attach puts the programs on these interfaces, ahead of those of others. They stay
// on an interface for as long as it exists, since flows may still use it.
func (p *program) attach(wanted map[uint32]bool, h *host) (changed bool, err error) {
	for at, l := range p.hooks {
		if _, exists := h.links[at.Link]; !exists {
			l.Close()
			delete(p.hooks, at)
			changed = true
		}
	}
	for _, index := range slices.Sorted(maps.Keys(wanted)) {
		for _, at := range []hook{{index, true}, {index, false}} {
			if p.hooks[at] != nil {
				continue
			}
			code, direction := p.codeFor(at)
			l, err := link.AttachTCX(link.TCXOptions{Interface: int(index), Program: code, Attach: direction, Anchor: link.Head()})
			if err != nil {
				return changed, fmt.Errorf("%s: %w", h.links[index].name, err)
			}
			p.hooks[at], changed = l, true
		}
	}
	return changed, nil
}

func (p *program) belongings() belongings { return belongings{maps: p.Maps, hooks: p.hooks} }

// close lets go of everything. What the locker holds stays in the kernel.
func (p *program) close() {
	belongings{hooks: p.hooks}.close()
	p.Close()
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
