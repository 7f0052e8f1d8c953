package config

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// listFolder is what a bundle holds of a folder, under its name with a final slash:
// the names of its files, a line each.
func listFolder(dir string) ([]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, plainly(err)
	}
	var listing []byte
	for _, e := range entries {
		info, err := os.Stat(filepath.Join(dir, e.Name()))
		if err == nil && info.Mode().IsRegular() && !strings.HasPrefix(e.Name(), ".") && !strings.Contains(e.Name(), "\n") {
			listing = append(append(listing, e.Name()...), '\n')
		}
	}
	return listing, nil
}

// isSidecar reports whether a file in a folder of certificates is one of HAProxy's extras.
func isSidecar(name string) bool {
	return slices.Contains([]string{".ocsp", ".issuer", ".sctl"}, path.Ext(name))
}

// listedKeyPairs reads an entry of certificates, which may be a folder of them.
func (v value) listedKeyPairs() (pairs []KeyPair) {
	if !v.is(scalarNode) {
		return []KeyPair{v.listedKeyPair()}
	}
	dir, ok := v.filePath()
	if !ok {
		return []KeyPair{{}}
	}
	listing, err := v.d.bundled(strings.TrimSuffix(dir, "/")+"/", MaxFileSize)
	if err != nil {
		return []KeyPair{v.listedKeyPair()}
	}
	names := strings.FieldsFunc(string(listing.Data), func(r rune) bool { return r == '\n' })
	file := func(key, name string) entry {
		return entry{key: key, at: v.at, node: &node{kind: scalarNode, text: path.Join(dir, name)}}
	}
	for _, name := range names {
		if path.Ext(name) == ".key" || isSidecar(name) {
			continue
		}
		pair := v
		pair.node = &node{kind: mapNode, entries: []entry{file("cert", name)}}
		for _, key := range []string{name + ".key", strings.TrimSuffix(name, path.Ext(name)) + ".key"} {
			if slices.Contains(names, key) {
				pair.node.entries = append(pair.node.entries, file("key", key))
				break
			}
		}
		pairs = append(pairs, pair.listedKeyPair())
	}
	if pairs == nil {
		v.errorf("the folder %s has no certificate", listing.Path)
		return []KeyPair{{}}
	}
	return pairs
}
