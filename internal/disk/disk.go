// Package disk reads and writes versioned files and records.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// ErrNewer marks data that this version must leave alone.
var ErrNewer = errors.New("written by a newer drover")

// Decode reads a JSON object whose "format" is at most newest. It looks at the
// format first, because a newer one may give fields other types.
func Decode[T any](data []byte, newest int, into *T) error {
	var head struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return err
	case head.Format > newest:
		return fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, head.Format, newest)
	case head.Format < 1:
		return errors.New("it has no format number")
	}
	return json.Unmarshal(data, into)
}

// Load decodes a file. A missing one leaves into as it is.
func Load[T any](path string, newest int, into *T) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var read T
	if err := Decode(data, newest, &read); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	*into = read
	return nil
}

// Save replaces a file with v as JSON.
func Save[T any](path string, v T) error { return Replace(path, asJSON(v)) }

// Replace makes a file, readable by its owner only, of what write writes. The
// file is either whole and on the disk, or as it was before.
func Replace(path string, write func(io.Writer) error) error { return install(path, write, os.Rename) }

// Create is Save for a file that is made once: of several racing callers, the first wins.
func Create[T any](path string, v T) error {
	return install(path, asJSON(v), func(temp, path string) error {
		if err := os.Link(temp, path); err == nil || errors.Is(err, os.ErrExist) {
			return nil
		}
		return os.Rename(temp, path) // a file system without hard links
	})
}

func asJSON[T any](v T) func(io.Writer) error {
	return func(w io.Writer) error { return json.NewEncoder(w).Encode(v) }
}

func install(path string, write func(io.Writer) error, move func(temp, path string) error) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(folder, "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(write(temp), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := move(temp.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
