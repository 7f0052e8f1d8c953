package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Loader reads the files of one import and holds them to the limits together.
// The zero value is ready to use.
type Loader struct {
	// Confined finds nothing but the files that Open is given.
	Confined bool

	files, size int
	included    map[string]bool // by absolute path
}

// Open reads a file that the user named. It may be a pipe.
func (l *Loader) Open(path string) (*File, error) {
	data, err := read(path, MaxFileSize, 0)
	if err != nil {
		return nil, Pos{File: path}.Errorf("%v", err)
	}
	return l.count(path, data)
}

// Include reads a file that the statement at in parent includes. path is what
// Find or Glob returned.
func (l *Loader) Include(parent *File, at Pos, path string) (*File, error) {
	if parent.depth >= MaxIncludeDepth {
		return nil, at.Errorf("includes are nested deeper than the limit of %d files; does a file include itself?", MaxIncludeDepth)
	}
	data, err := l.Read(path, MaxFileSize)
	if err != nil {
		return nil, at.Errorf("%s %v", path, err)
	}
	f, err := l.count(path, data)
	if err != nil {
		return nil, err
	}
	f.depth = parent.depth + 1
	l.Use(path)
	return f, nil
}

// Use notes that another file refers to path, so that it needs no import of its
// own even if the user named it too. Include and Find call it.
func (l *Loader) Use(path string) {
	if l.included == nil {
		l.included = map[string]bool{}
	}
	l.included[Abs(path)] = true
}

// Used reports whether another file includes path or refers to it.
func (l *Loader) Used(path string) bool { return l.included[Abs(path)] }

// Roots returns the indexes of the files that none of the others includes, or of
// all if they include each other in a circle.
func (l *Loader) Roots(files []*File) []int {
	var all, roots []int
	for i, f := range files {
		all = append(all, i)
		if !l.Used(f.Path) {
			roots = append(roots, i)
		}
	}
	if len(roots) == 0 {
		return all
	}
	return roots
}

func (l *Loader) count(path string, data []byte) (*File, error) {
	l.files++
	l.size += len(data)
	switch {
	case l.files > MaxFiles:
		return nil, Pos{File: path}.Errorf("with this file, the import passes the limit of %d files", MaxFiles)
	case len(data) <= MaxFileSize && l.size > MaxTotalSize:
		return nil, Pos{File: path}.Errorf("with this file, the import passes the limit of %d MiB", MaxTotalSize>>20)
	}
	return New(path, data)
}

// Read returns the bytes of a regular file of at most limit bytes. Its errors
// can follow the file's name.
func (l *Loader) Read(path string, limit int) ([]byte, error) {
	if info, err := os.Stat(path); l.Confined || errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("is missing")
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("is not a regular file")
	}
	data, err := read(path, limit, syscall.O_NONBLOCK)
	if len(data) > limit {
		return nil, fmt.Errorf("is larger than the limit of %d KiB", limit>>10)
	}
	return data, err
}

// read returns up to one byte more than limit.
func read(path string, limit, flags int) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|flags, 0)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, int64(limit)+1))
	}
	pathErr, plain := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("is missing")
	case errors.Is(err, syscall.EISDIR):
		return nil, errors.New("is a folder; name the files in it")
	case plain:
		return nil, fmt.Errorf("cannot be read: %w", pathErr.Err)
	}
	return data, err
}

// Find looks for a file that the file from names. A relative name starts at
// from's folder. Files are often imported from a copy, so one that is not in
// its place is also looked for beside from, under ever shorter tails of its path.
func (l *Loader) Find(from, name string) (path string, found bool) {
	for _, path := range l.candidates(from, name) {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			l.Use(path)
			return path, true
		}
	}
	return name, false
}

// Glob is Find for a pattern. It returns the matches of the first place that
// has some, sorted, and never from itself.
func (l *Loader) Glob(from, pattern string) []string {
	for _, candidate := range l.candidates(escapeGlob(from), pattern) {
		if strings.Count(candidate, "*") > 4 { // each one can multiply the folders to read
			continue
		}
		matches, _ := filepath.Glob(candidate) // a bad pattern matches nothing
		var files []string
		for _, path := range matches {
			if info, err := os.Stat(path); err == nil && !info.IsDir() && Abs(path) != Abs(from) {
				files = append(files, path)
			}
		}
		if len(files) > 0 {
			return files
		}
	}
	return nil
}

func escapeGlob(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

func (l *Loader) candidates(from, name string) []string {
	if l.Confined || name == "" {
		return nil
	}
	var paths []string
	if filepath.IsAbs(name) {
		paths = append(paths, filepath.Clean(name))
	}
	for tail, more := strings.TrimLeft(filepath.Clean(name), "/"), true; more; _, tail, more = strings.Cut(tail, "/") {
		paths = append(paths, filepath.Join(filepath.Dir(from), tail))
	}
	return paths
}

// Abs makes path absolute if it can.
func Abs(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
