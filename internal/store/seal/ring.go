package seal

import (
	"cmp"
	"slices"
)

// Purpose is what a key of the ring is for.
type Purpose string

// The purposes of keys.
const (
	Revisions Purpose = "revisions" // encrypts config revisions
	Outside   Purpose = "outside"   // is the authority of outside clients
	Snapshots Purpose = "snapshots" // is what a secret seals snapshots with, kept for when it is retired
)

// Ring holds keys, each sealed under every installed secret. No key is
// ever dropped, so what they encrypt outlives a change of secret.
type Ring []Entry

// Entry is one key of a ring.
type Entry struct {
	ID      string  `json:"id"`
	Purpose Purpose `json:"purpose"`
	Serial  int     `json:"serial"`
	Under   string  `json:"under"` // the ID of the secret in use when it was made
	Boxes   []Box   `json:"boxes"`
}

func (e Entry) open(secrets []Key) Key {
	for _, box := range e.Boxes {
		if key, err := box.Open(secrets); err == nil {
			return key
		}
	}
	return nil
}

// Keys returns the keys for a purpose that the secrets open, newest first.
func (r Ring) Keys(purpose Purpose, secrets []Key) []Key {
	var keys []Key
	for _, entry := range slices.Backward(r) {
		if key := entry.open(secrets); key != nil && entry.Purpose == purpose {
			keys = append(keys, key)
		}
	}
	return keys
}

// HasUnder reports whether a key for the purpose was made under this secret.
func (r Ring) HasUnder(purpose Purpose, secret Key) bool {
	return slices.ContainsFunc(r, func(e Entry) bool {
		return e.Purpose == purpose && e.Under == secret.ID() && e.open([]Key{secret}) != nil
	})
}

// Add returns the ring with a new key. The first secret is the one in use.
func (r Ring) Add(purpose Purpose, secrets []Key) Ring {
	return r.with(NewKey(), purpose, secrets)
}

// SnapshotKeys derives from each secret the key that seals snapshots.
func SnapshotKeys(secrets []Key) []Key {
	keys := make([]Key, len(secrets))
	for i, secret := range secrets {
		keys[i] = secret.Derive("snapshots")
	}
	return keys
}

// WithSnapshotKey returns the ring with the snapshot key of the secret in use.
func (r Ring) WithSnapshotKey(secrets []Key) Ring {
	key := SnapshotKeys(secrets)[0]
	return r.Merge(Ring{}.with(key, Snapshots, secrets), secrets)
}

func (r Ring) with(key Key, purpose Purpose, secrets []Key) Ring {
	entry := Entry{ID: key.ID(), Purpose: purpose, Serial: 1, Under: secrets[0].ID()}
	if len(r) > 0 {
		entry.Serial = r[len(r)-1].Serial + 1
	}
	for _, secret := range secrets {
		entry.Boxes = append(entry.Boxes, secret.Seal(key))
	}
	return append(slices.Clone(r), entry)
}

// Merge returns the keys of both rings. Those that the secrets open are sealed
// under exactly these secrets; the rest stay as they are, for the day that
// their secret returns. Where that changes nothing, the result equals r.
func (r Ring) Merge(other Ring, secrets []Key) Ring {
	merged := slices.Clone(r)
	for _, entry := range other {
		i := slices.IndexFunc(merged, func(e Entry) bool { return e.ID == entry.ID })
		if i < 0 {
			merged = append(merged, entry)
			continue
		}
		for _, box := range entry.Boxes {
			if boxFor(merged[i].Boxes, box.Key) < 0 {
				merged[i].Boxes = append(slices.Clone(merged[i].Boxes), box)
			}
		}
	}
	for i, entry := range merged {
		key := entry.open(secrets)
		if key == nil {
			continue
		}
		merged[i].Boxes = nil
		for _, secret := range secrets {
			if j := boxFor(entry.Boxes, secret.ID()); j >= 0 {
				merged[i].Boxes = append(merged[i].Boxes, entry.Boxes[j])
			} else {
				merged[i].Boxes = append(merged[i].Boxes, secret.Seal(key))
			}
		}
	}
	slices.SortFunc(merged, func(a, b Entry) int { return cmp.Or(a.Serial-b.Serial, cmp.Compare(a.ID, b.ID)) })
	return merged
}

func boxFor(boxes []Box, keyID string) int {
	return slices.IndexFunc(boxes, func(b Box) bool { return b.Key == keyID })
}
