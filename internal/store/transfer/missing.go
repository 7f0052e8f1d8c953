package transfer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/lease/leasepb"

	"drover/internal/escape"
	"drover/internal/phrase"
	"drover/internal/store/member"
)

// clashesNamed is how many an error lists.
const clashesNamed = 3

// MissingFrom returns the keys and leases that a store lacks. It fails if the store
// has one of them in another form, or could not hold it.
func (d Data) MissingFrom(store Data) (Data, error) {
	missing := d
	missing.keys = map[string]key{}
	var clashes []string
	for _, name := range slices.Sorted(maps.Keys(d.keys)) {
		k := d.keys[name]
		switch present, found := store.keys[name]; {
		case k.size > member.MaxRequest:
			return Data{}, fmt.Errorf("the key %s has %d bytes, and the store takes at most %d MiB; delete it in etcd, or leave it out with --prefix",
				escape.Quote(name), k.size, member.MaxRequest>>20)
		case !found:
			missing.keys[name] = k
		case present.sum != k.sum || present.lease != k.lease:
			clashes = append(clashes, escape.Quote(name))
		}
	}
	if len(clashes) > 0 {
		return Data{}, fmt.Errorf("the store has %s of it with another value or lease: %s; "+
			"stop their client and delete them from the store, or import only other keys with --prefix",
			phrase.Count(len(clashes), "key"), strings.Join(phrase.AtMost(clashesNamed, clashes), ", "))
	}
	var err error
	missing.leases, err = d.missingLeases(store)
	return missing, err
}

// missingLeases takes a lease of the store for the same one, unless it has another TTL or other keys.
func (d Data) missingLeases(store Data) (map[int64]*leasepb.Lease, error) {
	others := map[int64]bool{}
	for name, k := range store.keys {
		if !d.Has(name) {
			others[k.lease] = true
		}
	}
	missing := map[int64]*leasepb.Lease{}
	for _, id := range slices.Sorted(maps.Keys(d.leases)) {
		switch present, found := store.leases[id]; {
		case id < 0:
			return nil, fmt.Errorf("the lease %x has a negative ID, and the store keeps those for itself; revoke it in etcd, or leave its keys out with --prefix", id)
		case !found:
			missing[id] = d.leases[id]
		case others[id] || present.TTL != d.leases[id].TTL:
			return nil, fmt.Errorf("the store has another lease with the ID %x; revoke one of the two, or let it end", id)
		}
	}
	return missing, nil
}
