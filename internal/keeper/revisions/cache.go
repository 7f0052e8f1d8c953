package revisions

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/store/seal"
)

const (
	cacheFormat   = 1
	cacheFile     = "config.json"
	contentFormat = 1
)

// cache is what a node ran last, so that it can start without the store.
type cache struct {
	Format int `json:"format"`
	State
	SecretFile string    `json:"secret_file"`
	Bundle     seal.Box  `json:"bundle"` // it may hold private keys
	Memory     *seal.Box `json:"memory,omitempty"`
}

// open decrypts the cache with the secrets in a file.
func (c cache) open(secretFile string) (h Handoff, err error) {
	h.State, h.SecretFile = c.State, secretFile
	if h.Secrets, err = config.ReadSecrets(secretFile); err != nil {
		return h, err
	}
	keys := cacheKeys(h.Secrets)
	content, err := c.Bundle.Open(keys)
	if err != nil {
		return h, err
	}
	if h.Bundle, err = unpack(content); err != nil || c.Memory == nil {
		return h, err
	}
	memory, err := c.Memory.Open(keys)
	if err != nil {
		return h, err
	}
	return h, json.Unmarshal(memory, &h.Memory)
}

func opensCache(dataDir, secretFile string) bool {
	var cached cache
	err := disk.Load(filepath.Join(dataDir, cacheFile), cacheFormat, &cached)
	if err == nil {
		_, err = cached.open(secretFile)
	}
	return err == nil
}

func (o Origin) save(dataDir string) error {
	if o.locked || o.Bundle.Bare {
		return nil
	}
	key := cacheKeys(o.Secrets)[0]
	memory, _ := json.Marshal(o.memory) // plain data
	return disk.Save(filepath.Join(dataDir, cacheFile), cache{
		Format: cacheFormat, State: o.state, SecretFile: o.secretFile, Bundle: key.Seal(pack(o.Bundle)), Memory: new(key.Seal(memory)),
	})
}

// save writes the origin if it has changed.
func (r *Revisions) save() {
	r.saving.Lock()
	defer r.saving.Unlock()
	now := r.now()
	if now.serial == r.saved {
		return
	}
	unsaved := ""
	if err := now.origin.save(r.opts.DataDir); err != nil {
		unsaved = err.Error()
	} else {
		r.saved = now.serial
	}
	r.mu.Lock()
	r.unsaved = unsaved
	r.mu.Unlock()
}

func cacheKeys(secrets [][]byte) (keys []seal.Key) {
	for _, secret := range secrets {
		keys = append(keys, seal.Key(secret).Derive("drover v1 cached config"))
	}
	return keys
}

// content is a bundle as a revision holds it.
type content struct {
	Format int `json:"format"`
	config.Bundle
}

func pack(bundle config.Bundle) []byte {
	data, _ := json.Marshal(content{contentFormat, bundle}) // plain data
	return data
}

func unpack(data []byte) (config.Bundle, error) {
	if len(data) == 0 {
		return config.Bundle{}, seal.ErrNoKey
	}
	var c content
	if err := disk.Decode(data, contentFormat, &c); err != nil {
		return config.Bundle{}, fmt.Errorf("its content cannot be read: %w", err)
	}
	return c.Bundle, nil
}
