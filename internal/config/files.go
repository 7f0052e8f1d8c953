package config

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// MainFile is the config file's own name among Files.
const MainFile = ""

// Files is a bundle taken apart, so that its files can be compared and exchanged
// one by one. A name with a final slash marks a folder of certificates, all of
// whose files are there.
type Files map[string][]byte

// Digest identifies the content of one file.
type Digest string

// Absent stands for a file that is not there.
const Absent Digest = ""

// DigestOf is that of a bundle that has only this file.
func DigestOf(content []byte) Digest { return Digest(Bundle{Main: content}.Digest()) }

// Unpack takes the bundle apart.
func (b Bundle) Unpack() Files {
	files := Files{}
	if b.Main != nil {
		files[MainFile] = b.Main
	}
	for name, content := range b.Files {
		if IsFolder(name) {
			content = nil
		}
		files[name] = content
	}
	return files
}

// Bundle puts the files together again, without a check.
func (f Files) Bundle() Bundle {
	b := Bundle{Main: f[MainFile], Files: map[string][]byte{}}
	for name := range f {
		if name != MainFile {
			b.Files[name], _ = f.read(name) // it is there
		}
	}
	return b
}

// IsFolder reports whether a name of Files marks a folder.
func IsFolder(name string) bool { return strings.HasSuffix(name, "/") }

// InFolder reports whether a name is that of a certificate or key in a folder.
func InFolder(name, folder string) bool {
	base := path.Base(name)
	return IsFolder(folder) && name == path.Join(folder, base) && !strings.HasPrefix(base, ".") && !isSidecar(base)
}

// Knows reports whether the files have a name, or list the folder that it would be in.
func (f Files) Knows(name string) bool {
	if _, has := f[name]; has {
		return true
	}
	for folder := range f {
		if InFolder(name, folder) {
			return true
		}
	}
	return false
}

// Digest identifies what the files have under a name.
func (f Files) Digest(name string) Digest {
	content, has := f[name]
	if !has {
		return Absent
	}
	return DigestOf(content)
}

// Agrees reports whether both have the same content under a name, or both none.
func (f Files) Agrees(other Files, name string) bool {
	content, has := f[name]
	others, otherHas := other[name]
	return has == otherHas && bytes.Equal(content, others)
}

// Take replaces what f has under a name by what another has, which may be nothing.
func (f Files) Take(from Files, name string) {
	content, has := from[name]
	if has {
		f[name] = content
	} else {
		delete(f, name)
	}
}

// Names lists, in order, the files that either has. It leaves folders out.
func (f Files) Names(other Files) []string {
	names := slices.Concat(slices.Collect(maps.Keys(f)), slices.Collect(maps.Keys(other)))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), IsFolder)
}

// SameContent reports whether two bundles give the same config.
func (b Bundle) SameContent(other Bundle) bool {
	return maps.EqualFunc(b.Unpack(), other.Unpack(), bytes.Equal) && maps.Equal(b.Scale, other.Scale) &&
		bytes.Equal(b.releasesJSON(), other.releasesJSON())
}

func (f Files) read(name string) ([]byte, error) {
	content, has := f[name]
	if !has {
		return nil, unbundledError{}
	}
	if !IsFolder(name) {
		return content, nil
	}
	var listing []byte
	for _, file := range f.Names(nil) {
		if InFolder(file, name) {
			listing = append(listing, path.Base(file)+"\n"...)
		}
	}
	return listing, nil
}

// Copy is a file as it lies on some machine.
type Copy struct {
	Path     string    `json:"path"`
	Modified time.Time `json:"modified"` // by that machine's clock
}

// Folder is a config file on this machine, and where its relative paths start.
type Folder struct{ Main, Base string }

// Resolve is the path that a name in the config stands for.
func (f Folder) Resolve(name string) string { return resolve(f.Base, name) }

// Path is where the file with a name of Files is.
func (f Folder) Path(name string) string {
	if name == MainFile {
		return f.Main
	}
	named := f.Resolve(name)
	if _, err := os.Lstat(named); !os.IsNotExist(err) {
		return named
	}
	// See Inside.
	inside := filepath.Join(f.Base, Inside(name))
	if _, err := os.Lstat(inside); err != nil {
		return named
	}
	return inside
}

// Inside gives a name a place in the config's folder. A file that the config names
// outside its folder is read from that place where its own path does not exist.
func Inside(name string) string {
	name = filepath.Clean(name)
	if filepath.IsLocal(name) {
		return name
	}
	steps := strings.Split(name, string(filepath.Separator))
	for i, step := range steps {
		if step == ".." {
			steps[i] = "__"
		}
	}
	return filepath.Join("elsewhere", filepath.Join(steps...))
}

// Copy describes the file with a name. One that is missing has its folder's time.
func (f Folder) Copy(name string) Copy {
	at := Copy{Path: f.Path(name)}
	info, err := os.Stat(at.Path)
	if err != nil {
		info, err = os.Stat(filepath.Dir(at.Path))
	}
	if err == nil {
		at.Modified = info.ModTime().UTC()
	}
	return at
}

// Read reads those of the files and folders that it can.
func (f Folder) Read(names []string) Files {
	files := Files{}
	for _, name := range names {
		content, err := f.read(name)
		if err != nil {
			continue
		}
		if !IsFolder(name) {
			files[name] = content
			continue
		}
		if entries, whole := f.readListed(name, content); whole {
			maps.Copy(files, entries)
		}
	}
	return files
}

// readListed reads a folder's files. One that cannot be read must not pass for deleted.
func (f Folder) readListed(folder string, listing []byte) (files Files, whole bool) {
	files = Files{folder: nil}
	for line := range strings.Lines(string(listing)) {
		name := path.Join(folder, strings.TrimSuffix(line, "\n"))
		if !InFolder(name, folder) {
			continue
		}
		content, err := f.read(name)
		if err != nil {
			return nil, false
		}
		files[name] = content
	}
	return files, true
}

func (f Folder) read(name string) ([]byte, error) {
	switch {
	case name == MainFile:
		return readFile(f.Main, MaxConfigSize)
	case IsFolder(name):
		return listFolder(f.Path(name))
	}
	return readFile(f.Path(name), MaxBundleSize)
}

// Pack makes a bundle of the config file and of those that it names, and checks it.
// Any error is of type Errors.
func (f Folder) Pack(files Files) (*Config, Bundle, error) {
	return f.pack(files, func(*decoder, string) ([]byte, error) { return nil, unbundledError{} })
}

// PackMore is Pack, but reads from the folder what the files lack.
func (f Folder) PackMore(files Files) (*Config, Bundle, error) { return f.pack(files, f.readNamed) }

func (f Folder) pack(files Files, lacking func(*decoder, string) ([]byte, error)) (*Config, Bundle, error) {
	d := newDecoder(f.Main, f.Base)
	d.stored = true // the config file may be a revision's, so the caller judges Config.Unsafe
	d.read = func(name string) ([]byte, error) {
		if content, err := files.read(name); err == nil {
			return content, nil
		}
		return lacking(d, name)
	}
	d.decode(files[MainFile])
	cfg, err := d.result()
	return cfg, d.bundle, err
}

// readNamed reads a file that a config names.
func (f Folder) readNamed(d *decoder, name string) ([]byte, error) {
	at := f.Path(name)
	if sameFile(at, d.cfg.SecretFile) || sameFile(at, d.cfg.SecretFile+SecondSecretSuffix) {
		return nil, errIsSecret
	}
	content, err := f.read(name)
	d.lacking = d.lacking || errors.Is(err, fs.ErrNotExist)
	return content, err
}
