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
// that is there keeps its owner, mode and links, and its old content is kept too.
func WriteFiles(files Files, dir string, now time.Time) (written Written, err error) {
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
			there := Folder{Base: dir}.Read([]string{Inside(name) + "/"})
			for _, file := range there.Names(nil) {
				if _, has := files[filepath.Join(name, filepath.Base(file))]; !has {
					err = errors.Join(err, put(file, nil, false))
				}
			}
			continue
		}
		inside := writtenMain
		if name != MainFile {
			inside = Inside(name)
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
