package agent

import (
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

// keyring is every key that this node has seen in the store's ring. It is kept
// on disk, so the gateway opens without a quorum, and a snapshot from before a
// change of secret can still be read.
type keyring struct {
	mu   sync.Mutex
	path string
	ring seal.Ring
}

func (k *keyring) load(dir string) {
	k.path = filepath.Join(dir, "keys.json")
	var file envelope[seal.Ring]
	if errors.Is(disk.Load(k.path, valueFormat, &file), disk.ErrNewer) {
		k.path = "" // not ours to overwrite; a damaged one is filled again from the store
	}
	k.ring = file.Value
}

// absorb adds a ring's keys and returns all that are known.
func (k *keyring) absorb(ring seal.Ring, secrets []seal.Key) seal.Ring {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ring = k.ring.Merge(ring, secrets).WithSnapshotKey(secrets)
	return k.ring
}

// keepRing keeps the ring sealed under the installed secrets, here and in the store.
func (a *Agent) keepRing(ctx context.Context) {
	var lastWorld *wire.Inputs
	var lastShared *shared
	var saved seal.Ring
	led := false
	a.changed.repeat(ctx, time.Second, func() {
		inputs, shared, etcd := a.inputs.Load(), a.shared.Load(), a.etcd.Load()
		leads := etcd != nil && etcd.Leads() && !shared.cluster.Blank()
		if inputs == lastWorld && shared == lastShared && leads == led {
			return
		}
		ring := a.keyring.absorb(shared.ring, inputs.Keys)
		err := a.useAuthority()
		if a.keyring.path != "" && !reflect.DeepEqual(ring, saved) {
			if err = errors.Join(err, disk.Save(a.keyring.path, envelope[seal.Ring]{valueFormat, ring})); err == nil {
				saved = ring
			}
		}
		if leads && !reflect.DeepEqual(shared.ring.Merge(ring, inputs.Keys), shared.ring) {
			_, stored := a.updateRing(ctx, nil)
			err = errors.Join(err, stored)
		}
		if err == nil {
			lastWorld, lastShared, led = inputs, shared, leads
		}
	})
}

// useAuthority gives the gateway the newest authority of the keyring. The lock
// keeps a slower caller from bringing back one that was revoked.
func (a *Agent) useAuthority() error {
	a.keyring.mu.Lock()
	defer a.keyring.mu.Unlock()
	if seeds := a.keyring.ring.Keys(seal.Outside, a.inputs.Load().Keys); len(seeds) > 0 {
		return a.authority.Use(seeds[0])
	}
	return nil
}

// updateRing stores the keys that this node knows, and makes those it needs: one
// for revisions under the secret in use, and one for clients if lacksAuthority,
// which may be nil, says so. It is asked about the ring as stored, so that nodes
// which all lack an authority do not each replace the last one's.
func (a *Agent) updateRing(ctx context.Context, lacksAuthority func(seal.Ring) bool) (seal.Ring, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		stored, version, err := get[seal.Ring](ctx, a.kv, ringKey)
		if err != nil {
			return nil, err
		}
		secrets := a.inputs.Load().Keys
		ring := stored.Merge(a.keyring.absorb(stored, secrets), secrets)
		if !ring.HasUnder(seal.Revisions, secrets[0]) {
			ring = ring.Add(seal.Revisions, secrets)
		}
		if lacksAuthority != nil && lacksAuthority(ring) {
			ring = ring.Add(seal.Outside, secrets)
		}
		if reflect.DeepEqual(ring, stored) {
			return ring, nil
		}
		response, err := a.kv.Txn(ctx).If(unchanged(ringKey, version)).Then(clientv3.OpPut(ringKey, encode(ring))).Commit()
		if err != nil {
			return nil, err
		} else if response.Succeeded {
			return a.keyring.absorb(ring, secrets), nil
		}
	}
}

func (a *Agent) credentials(ctx context.Context, request api.CredentialsRequest) (c api.Credentials, err error) {
	inputs := a.inputs.Load()
	lacksAuthority := func(ring seal.Ring) bool { return request.Revoke || len(ring.Keys(seal.Outside, inputs.Keys)) == 0 }
	if lacksAuthority(a.keyring.absorb(a.shared.Load().ring, inputs.Keys)) {
		if err := a.retry(ctx, func(ctx context.Context) error {
			_, err := a.updateRing(ctx, lacksAuthority)
			return err
		}); err != nil {
			return c, err
		}
		// The credentials are to work on every node when they are handed out.
		if _, version, err := get[seal.Ring](ctx, a.kv, ringKey); err == nil {
			_, _ = a.await(ctx, wire.Goal{Index: version})
		}
	}
	if err := a.useAuthority(); err != nil {
		return c, err
	}
	c.Endpoints = []string{a.endpoint(netip.AddrFrom4([4]byte{127, 0, 0, 1}))}
	for _, node := range inputs.Nodes {
		if node.Addr.IsValid() {
			c.Endpoints = append(c.Endpoints, a.endpoint(node.Addr))
		}
	}
	c.Prefixes = request.Prefixes
	c.CA, c.Cert, c.Key, err = a.authority.Issue(request.Name, request.Prefixes, time.Now().Add(request.Valid))
	return c, err
}
