package config

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"
	"time"
)

// Bundle is a config file and the files that it names, except the secret: all
// that a node needs to arrive at the same Config.
type Bundle struct {
	Name  string            `json:"name"` // of the config file, for messages
	Main  []byte            `json:"main"`
	Files map[string][]byte `json:"files,omitempty"` // by path as written in Main
	// ReadAt is when Files were read. It tells a file that has been rotated since
	// from one that a node has merely not been given yet. It is not content.
	ReadAt time.Time `json:"read_at,omitzero"`
	// Scale has the numbers of replicas that `drover scale` has set, by service.
	Scale map[string]int `json:"scale,omitempty"`
	// Releases has what restarts, canaries and rollbacks add to the files, by service.
	Releases map[string]Release `json:"releases,omitempty"`
	// Ledger is not content either. Only a revision has one.
	Ledger Ledger `json:"ledger,omitzero"`
	// Bare leaves out all but what a node needs to join its cluster.
	Bare bool `json:"bare,omitempty"`
}

// Digest identifies the content, whatever the Name. Nodes of different versions
// compare digests, so the way it is computed must never change.
func (b Bundle) Digest() string {
	hash := sha256.New()
	add := func(part []byte) {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	add(b.Main)
	for _, name := range slices.Sorted(maps.Keys(b.Files)) {
		add([]byte(name))
		add(b.Files[name])
	}
	for _, name := range slices.Sorted(maps.Keys(b.Scale)) {
		add([]byte("\x00" + name)) // no path has a NUL
		add(binary.BigEndian.AppendUint64(nil, uint64(b.Scale[name])))
	}
	if releases := b.releasesJSON(); releases != nil {
		add(releases)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
