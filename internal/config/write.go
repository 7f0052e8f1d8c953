package config

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	writtenMain = "drover.yaml"
	replacedDir = ".replaced"
)

// Written is what WriteFiles has done.
type Written struct {
	Paths    []string
	Replaced string // the folder with what differed; empty if nothing did
	Shadowed []Shadowed
}

// Shadowed is a file that the config names outside its folder, where this machine has another.
type Shadowed struct{ Named, Written string }

// WriteFiles puts a config and its files into a folder, and nothing outside it. A file
// that is there keeps its owner, mode and links, and its old content is kept too. Beside
// ownFile, which is a node's config file, the config takes that file's name.
func WriteFiles(files Files, dir, ownFile string, now time.Time) (written Written, err error) {
	main := writtenMain
	if ownFile != "" && sameFile(dir, filepath.Dir(ownFile)) {
		main = filepath.Base(ownFile)
	}
	aside := filepath.Join(dir, replacedDir, now.UTC().Format("20060102T150405.000Z"))
	put := func(inside string, content []byte, wanted bool) error {
		path := filepath.Join(dir, inside)
		old, err := os.ReadFile(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case wanted && bytes.Equal(old, content):
			return nil
		default:
			if err := writePrivate(filepath.Join(aside, inside), old); err != nil {
				return err
			}
			written.Replaced = aside
		}
		if !wanted {
			return os.Remove(path)
		}
		return writePrivate(path, content)
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if IsFolder(name) {
			there := Folder{Base: dir}.Read([]string{placeIn(dir, name) + "/"})
			for _, file := range there.Names(nil) {
				if _, has := files[filepath.Join(name, filepath.Base(file))]; !has {
					err = errors.Join(err, put(file, nil, false))
				}
			}
			continue
		}
		inside := main
		if name != MainFile {
			inside = placeIn(dir, name)
		}
		if failure := put(inside, files[name], true); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		written.Paths = append(written.Paths, filepath.Join(dir, inside))
		if named := resolve(dir, name); name != MainFile && differs(named, files[name]) {
			written.Shadowed = append(written.Shadowed, Shadowed{named, filepath.Join(dir, inside)})
		}
	}
	return written, err
}

// placeIn is Inside, unless the name leads into dir by another way, as a full path may.
func placeIn(dir, name string) string {
	named := filepath.Clean(resolve(dir, name))
	for above := named; !filepath.IsLocal(name) && above != filepath.Dir(above); above = filepath.Dir(above) {
		if inside, err := filepath.Rel(above, named); err == nil && sameFile(above, dir) && filepath.IsLocal(inside) {
			return inside
		}
	}
	return Inside(name)
}

func writePrivate(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

func differs(path string, content []byte) bool {
	there, err := readFile(path, MaxBundleSize)
	return err == nil && !bytes.Equal(there, content)
}
