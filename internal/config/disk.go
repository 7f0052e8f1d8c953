package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// readFile reads a regular file of at most limit bytes. Its errors say in
// plain words what is wrong, and leave the path to the caller.
func readFile(path string, limit int) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, plainly(err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, plainly(err)
	case info.IsDir():
		return nil, errors.New("is a folder, not a file")
	case !info.Mode().IsRegular():
		return nil, errors.New("is not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, plainly(err)
	}
	if len(data) > limit {
		return nil, tooLarge(limit)
	}
	return data, nil
}

func tooLarge(limit int) error {
	return fmt.Errorf("is larger than the limit of %d KiB", limit>>10)
}

// missingError is fs.ErrNotExist in words that can follow a file's name.
type missingError struct{}

func (missingError) Error() string { return "is missing" }
func (missingError) Unwrap() error { return fs.ErrNotExist }

// unbundledError is missingError for a bundle.
type unbundledError struct{ missingError }

func (unbundledError) Error() string { return "is not in the bundle" }

func isUnbundled(arg any) bool {
	err, _ := arg.(error)
	return errors.Is(err, unbundledError{})
}

func plainly(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return missingError{}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot be read: %w", err)
}
