package revisions

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
	"drover/internal/phrase"
	"drover/internal/store/revision"
)

// ownFiles is the node's own copy of the config.
type ownFiles struct {
	config.Folder
	confined bool // see Place
}

func ownFilesAt(at Place) ownFiles {
	return ownFiles{config.Folder{Main: at.Config, Base: filepath.Dir(at.Config)}, at.Confined}
}

// read reads the node's copies of some files. A folder stands for all that is in it.
func (f ownFiles) read(like config.Files) revision.Own {
	names := slices.Collect(maps.Keys(like))
	if f.confined {
		main := f.Read([]string{config.MainFile})[config.MainFile]
		names = slices.DeleteFunc(names, func(name string) bool { return !isNamedBy(main, name, like) })
	}
	own := revision.Own{Modified: map[string]time.Time{}}
	for _, name := range names { // first, so that a file which changes meanwhile does not pass for untouched
		own.Modified[name] = f.Copy(name).Modified
	}
	own.Files = f.Read(names)
	for name := range own.Files {
		if _, has := own.Modified[name]; !has {
			own.Modified[name] = f.Copy(name).Modified
		}
	}
	return own
}

func isNamedBy(main []byte, name string, among config.Files) bool {
	for folder := range among {
		if config.InFolder(name, folder) {
			name = folder
		}
	}
	words := bytes.FieldsFunc(main, func(r rune) bool { return strings.ContainsRune(" \t\r\n,{}[]\"'", r) })
	isName := func(word []byte) bool { return filepath.Clean(string(word)) == filepath.Clean(name) }
	return name == config.MainFile || filepath.IsLocal(name) || slices.ContainsFunc(words, isName)
}

// describe gives the paths of some files.
func (f ownFiles) describe(names []string) string {
	return strings.Join(phrase.Each(names, f.Path), ", ")
}

func (f ownFiles) source(name string) config.Provenance {
	host, _ := os.Hostname() // without it, only the path tells
	return config.Provenance{Host: host, Path: f.Path(name), Reloaded: true}
}

// looking is the origin after a look at all of the node's files.
func (o Origin) looking() Origin {
	current := o.current().Unpack()
	own := o.own.read(current)
	o.memory.Seen = o.memory.Seen.Look(own, current)
	o.state.Seen.Main = string(o.memory.Seen[config.MainFile].Digest)
	o.state.Seen.All = own.Files.Bundle().Digest()
	return o
}

// hasNews reports whether a reload would find an edit, or no config file.
func (o Origin) hasNews() bool {
	own := o.own.read(o.current().Unpack())
	return !own.Files.Knows(config.MainFile) || o.memory.Seen.HasEdits(own)
}

// edited drafts the config with the node's edits. Without any, the draft has no cfg.
func (o Origin) edited(own revision.Own, before config.Bundle) (d draft, seen revision.Seen, err error) {
	current := before.Unpack()
	files, seen := o.memory.Seen.Edits(own, current, before.Ledger)
	if maps.EqualFunc(files, current, bytes.Equal) {
		return d, seen, nil
	}
	pack, certificates := o.own.Pack, o.tlsFiles()
	mayNameMore := func(name string) bool { return certificates[name] == nil && !files.Agrees(current, name) }
	if slices.ContainsFunc(files.Names(nil), mayNameMore) { // as a zone does by $INCLUDE
		pack = o.own.PackMore
	}
	if d, err = o.draft(before, files, pack); err != nil || d.bundle.SameContent(before) {
		return draft{}, seen, err
	}
	return d.takenFrom(current, o.own.source), seen, nil
}

// tlsFiles has the files that count without a reload, by name.
func (o Origin) tlsFiles() map[string]*config.File {
	byPath := map[string]*config.File{}
	for _, file := range o.Config.TLSFiles() {
		byPath[file.Path] = file
	}
	files := map[string]*config.File{}
	for name := range o.Bundle.Files {
		if file := byPath[o.own.Resolve(name)]; file != nil {
			files[name] = file
		}
	}
	return files
}
