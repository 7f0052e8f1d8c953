package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

var errNewerFormat = errors.New("written by a newer drover")

// decodeVersioned reads a JSON object whose "format" is at most newest. It
// looks at the format first, because a newer one may give fields other types.
func decodeVersioned[T any](data []byte, newest int, into *T) error {
	var head struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return err
	case head.Format > newest:
		return fmt.Errorf("%w (format %d; this one reads up to %d)", errNewerFormat, head.Format, newest)
	case head.Format < 1:
		return errors.New("it has no format number")
	}
	return json.Unmarshal(data, into)
}

// writeAtomically writes a line of data to a temporary file, has install put
// it at path, and returns once both are on the disk.
func writeAtomically(path string, data []byte, install func(temp, path string) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(append(data, '\n'))
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := install(temp.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
