package config

import (
	"cmp"
	"os"
	"path/filepath"
	"time"
)

// Load reads and checks the config at path and the files that it names, but not
// the secret. Relative paths start at base, or at the config's folder if base
// is empty. Any error is of type Errors.
func Load(path, base string) (*Config, Bundle, error) {
	return load(path, base, false).loaded()
}

// LoadOffer is Load for a config that a keeper will judge. It leaves Config.Unsafe
// to that keeper, which may run those settings already, or be of an earlier release.
func LoadOffer(path, base string) (*Config, Bundle, error) {
	return load(path, base, true).loaded()
}

func (d *decoder) loaded() (*Config, Bundle, error) {
	cfg, err := d.result()
	if err != nil {
		return nil, Bundle{}, err
	}
	return cfg, d.bundle, nil
}

// LoadBare reads no more of the config at path than a node needs to join its cluster,
// and so none of the files that it names.
func LoadBare(path string) (*Config, Bundle, error) {
	main, err := readFile(path, MaxConfigSize)
	if err != nil {
		return nil, Bundle{}, Errors{{File: path, Message: err.Error()}}
	}
	bundle := Bundle{Name: path, Main: main, Bare: true}
	cfg, err := Parse(bundle, filepath.Dir(path))
	return cfg, bundle, err
}

// LacksFiles reports whether the config at path names a file that is missing.
func LacksFiles(path string) bool { return load(path, "", false).lacking }

// Verify is Load and ReadSecret in one, with the errors of both in one list. It
// returns the warnings even if there are errors.
func Verify(path, base string) (cfg *Config, errs, warnings Errors) {
	d := load(path, base, false)
	if d.cfg.SecretFile != "" {
		if _, err := ReadSecrets(d.cfg.SecretFile); err != nil {
			d.secretAt.errorf("%v", err)
		}
	}
	if d.errs.count > 0 {
		return nil, d.errs.sorted(), d.cfg.Warnings
	}
	return d.cfg, nil, d.cfg.Warnings
}

// Parse checks a bundle without touching the disk. Relative paths start at
// base. Any error is of type Errors.
func Parse(b Bundle, base string) (*Config, error) {
	d := bundleDecoder(b, base)
	d.decode(b.Main)
	if d.errs.count == 0 {
		if err := d.cfg.scale(b.Scale); err != nil {
			d.errs.add(position{}, "", "%v", err)
		}
	}
	return d.result()
}

func bundleDecoder(b Bundle, base string) *decoder {
	d := newDecoder(b.Name, base)
	d.bundle.ReadAt, d.bundle.Ledger, d.bundle.Bare = b.ReadAt, b.Ledger, b.Bare
	d.bundle.Releases, d.stored = b.Releases, true
	d.read = func(name string) ([]byte, error) {
		if data, ok := b.Files[name]; ok {
			return data, nil
		}
		return nil, unbundledError{}
	}
	return d
}

func load(path, base string, stored bool) *decoder {
	folder := Folder{path, cmp.Or(base, filepath.Dir(path))}
	d := newDecoder(path, folder.Base)
	d.bundle.ReadAt, d.stored = time.Now().UTC(), stored
	d.read = func(name string) ([]byte, error) { return folder.readNamed(d, name) }
	if data, err := readFile(path, MaxConfigSize); err != nil {
		d.errs.add(position{}, "", "%v", err)
	} else {
		d.decode(data)
	}
	return d
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
