package mesh

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"drover/internal/disk"
)

const (
	identityFile   = "identity.json"
	identityFormat = 1
)

// ID is a node's lasting identity. It lives in the data folder, so it survives
// a change of name or address. It is never 0.
type ID uint64

// String is the ID as 16 hexadecimal digits.
func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// MarshalText writes the ID as String does.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil || n == 0 {
		return fmt.Errorf("%.40q is not a node ID", text)
	}
	*id = ID(n)
	return nil
}

type identity struct {
	Format int `json:"format"`
	ID     ID  `json:"id"`
}

// LoadIdentity returns the ID in the data folder, and makes one the first time.
// It never replaces a file that it cannot read.
func LoadIdentity(dataDir string) (ID, error) {
	path := filepath.Join(dataDir, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := disk.Create(path, identity{Format: identityFormat, ID: ID(rand.Uint64N(1<<64-1) + 1)}); err != nil {
			return 0, fmt.Errorf("cannot save this node's identity: %w", err)
		}
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot read this node's identity: %w", err)
	}
	var stored identity
	err = disk.Decode(data, identityFormat, &stored)
	if errors.Is(err, disk.ErrNewer) {
		return 0, fmt.Errorf("%s: %w; run that version", path, err)
	}
	if err == nil && stored.ID == 0 {
		err = errors.New("it has no ID")
	}
	if err != nil {
		return 0, fmt.Errorf("%s is damaged (%w); restore it, or move the data folder aside to join as a new node", path, err)
	}
	return stored.ID, nil
}
