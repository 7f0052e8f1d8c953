// Package layout_test holds the rules about which package may import which.
package layout_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A layer may import the layers below it. Only leaves import their own kind.
type layer int

const (
	leaf layer = iota
	part
	node
	command
)

// layerOf places a folder of internal. A new folder is a part until it is listed.
func layerOf(folder string) layer {
	switch folder {
	case "api", "child", "config", "disk", "rawpoll", "election", "health", "inbox", "lease", "escape", "netfilter", "notice", "order", "patroni", "phrase", "pki", "placement", "proxyproto", "sandbox", "shortage", "socket", "version", "wakeup":
		return leaf
	case "keeper", "worker":
		return node
	case "cli", "demo":
		return command
	default:
		return part
	}
}

func TestImportsPointOneWay(t *testing.T) {
	eachImport(t, func(file, from, imported string) {
		inner, ours := strings.CutPrefix(imported, "drover/internal/")
		to, _, _ := strings.Cut(inner, "/")
		switch {
		case !ours || from == to:
		case to == "lab" && from != "demo":
			t.Errorf("%s imports %s: the lab is for the demo and the tests", file, imported)
		case from == "keeper" && to == "worker" && inner != "worker/protocol", from == "worker" && to == "keeper":
			t.Errorf("%s imports %s: the keeper and the worker share only their protocol", file, imported)
		case layerOf(to) > layerOf(from):
			t.Errorf("%s imports %s: imports go from cli to keeper and worker to the parts to the leaves", file, imported)
		case layerOf(to) == part && layerOf(from) == part:
			t.Errorf("%s imports %s: parts do not import each other; let the keeper connect them", file, imported)
		}
	})
}

func TestDecidingCodeDoesNoIO(t *testing.T) {
	forbidden := []string{"net", "net/http", "os", "os/exec", "syscall", "log", "log/slog", "golang.org/x/sys/unix"}
	eachImport(t, func(file, from, imported string) {
		if (from == "election" || from == "placement" || from == "jobs" || from == "lease" || strings.HasPrefix(file, "internal/kube/lb/")) && slices.Contains(forbidden, imported) {
			t.Errorf("%s imports %s, but must stay pure", file, imported)
		}
	})
}

func TestOnlyConfigParsesYAML(t *testing.T) {
	eachImport(t, func(file, from, imported string) {
		if strings.Contains(imported, "yaml") && from != "config" && from != "importer" {
			t.Errorf("%s imports %s: take finished types from config", file, imported)
		}
	})
}

func TestNoCgo(t *testing.T) {
	eachImport(t, func(file, _, imported string) {
		if imported == "C" {
			t.Errorf("%s uses cgo, but the binary must stay static", file)
		}
	})
}

// eachImport visits the imports of all code under internal, except its tests.
// from is the file's top folder there.
func eachImport(t *testing.T, visit func(file, from, imported string)) {
	t.Helper()
	internal, seen := os.DirFS("../../internal"), 0
	err := fs.WalkDir(internal, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "testdata":
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(internal, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from, _, _ := strings.Cut(name, "/")
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // it has parsed
			visit("internal/"+name, from, imported)
			seen++
		}
		return nil
	})
	if err != nil || seen == 0 {
		t.Fatalf("found %d imports: %v", seen, err)
	}
}
