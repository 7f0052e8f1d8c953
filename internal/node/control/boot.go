package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/store/revision"
	"drover/internal/store/seal"
)

const (
	cacheFormat = 1
	cacheFile   = "config.json"
)

// cache is what a node ran last, so that it can start without the store.
type cache struct {
	Format int `json:"format"`
	revision.State
	SecretFile string   `json:"secret_file"`
	Bundle     seal.Box `json:"bundle"` // it may hold private keys
}

// Origin is the config that a node runs, and where it came from.
type Origin struct {
	Config  *config.Config
	Bundle  config.Bundle
	Secrets [][]byte // the one in use first

	path    string // of the node's own config file
	digest  string // of Bundle
	state   revision.State
	refusal string // why the node's files were last refused
}

// Boot chooses the config to start on: the node's files if they have changed
// since it last read them, and otherwise what it ran last. It asks no other node.
// The path is absolute.
func Boot(path, dataDir string) (Origin, error) {
	files := Origin{path: path}
	var filesErr error
	if files.Config, files.Bundle, filesErr = config.Load(path, ""); filesErr == nil {
		files.digest = files.Bundle.Digest()
		files.Secrets, filesErr = config.ReadSecrets(files.Config.SecretFile)
	}
	var cached cache
	if err := disk.Load(filepath.Join(dataDir, cacheFile), cacheFormat, &cached); errors.Is(err, disk.ErrNewer) {
		return Origin{}, err
	}
	last, lastErr := cached.open(path)
	switch {
	case filesErr != nil && lastErr != nil:
		return Origin{}, filesErr
	case filesErr != nil:
		last.refusal = filesErr.Error()
		return last, nil //nolint:nilerr // it is a warning
	case cached.Changed(identify(files.Bundle), identify(last.Bundle)):
		files.state = cached.Started(identify(files.Bundle))
		return files, nil
	case lastErr != nil:
		// The files are all there is, but they are not news: follow the cluster.
		files.state = revision.State{Seen: identify(files.Bundle)}
		return files, nil //nolint:nilerr // the store makes up for it
	}
	return last, nil
}

// Resume is Boot for a keeper that takes over from another in an upgrade.
func Resume(path string, bundle config.Bundle, secrets [][]byte, state revision.State) (o Origin, err error) {
	o = Origin{Bundle: bundle, Secrets: secrets, path: path, digest: bundle.Digest(), state: state}
	if state.Seen.All == "" { // the keeper before had no store
		o.state = state.Started(identify(bundle))
	}
	o.Config, err = o.parse(bundle)
	return o, err
}

func (c cache) open(path string) (o Origin, err error) {
	o.path, o.state = path, c.State
	if o.Secrets, err = config.ReadSecrets(c.SecretFile); err != nil {
		return o, err
	}
	content, err := c.Bundle.Open(cacheKeys(o.Secrets))
	if err != nil {
		return o, err
	}
	if o.Bundle, err = unpack(content); err != nil {
		return o, err
	}
	o.digest = o.Bundle.Digest()
	if o.Config, err = o.parse(o.Bundle); err == nil && o.Config.SecretFile != c.SecretFile {
		o.Secrets, err = config.ReadSecrets(o.Config.SecretFile) // the config has moved to another folder
	}
	return o, err
}

func (o Origin) save(dataDir string) error {
	box := cacheKeys(o.Secrets)[0].Seal(pack(o.Bundle))
	return disk.Save(filepath.Join(dataDir, cacheFile), cache{cacheFormat, o.state, o.Config.SecretFile, box})
}

// parse checks a bundle as if it lay where this node's own config does.
func (o Origin) parse(bundle config.Bundle) (*config.Config, error) {
	return config.Parse(bundle, filepath.Dir(o.path))
}

func identify(bundle config.Bundle) revision.Files {
	return revision.Files{All: bundle.Digest(), Main: config.Bundle{Main: bundle.Main}.Digest()}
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

const contentFormat = 1

func pack(bundle config.Bundle) []byte {
	data, _ := json.Marshal(content{contentFormat, bundle}) // plain data
	return data
}

func unpack(data []byte) (config.Bundle, error) {
	var c content
	if len(data) == 0 {
		return c.Bundle, seal.ErrNoKey
	} else if err := disk.Decode(data, contentFormat, &c); err != nil {
		return c.Bundle, fmt.Errorf("its content cannot be read: %w", err)
	}
	return c.Bundle, nil
}
