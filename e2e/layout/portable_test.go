package layout_test

import (
	"go/build"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// linuxOnly are packages, and trees of them, that build only for Linux.
var linuxOnly = []string{
	"golang.org/x/sys/unix", // it builds elsewhere, but with other names
	"github.com/vishvananda/netlink", "github.com/google/nftables", "github.com/mdlayher", "github.com/cilium/ebpf",
}

// linuxFields are those of package syscall that are most easily taken for portable.
var linuxFields = regexp.MustCompile(`\b(Pdeathsig|Cloneflags|[ACM]tim)\b`)

// A real build for macOS compiles everything again, so scripts/package does that
// and this test only follows the imports.
func TestCommandLineNeedsNoLinux(t *testing.T) {
	darwin := build.Default
	darwin.GOOS, darwin.GOARCH, darwin.CgoEnabled = "darwin", "arm64", false
	seen := map[string]bool{}
	var visit func(chain []string)
	visit = func(chain []string) {
		path := chain[len(chain)-1]
		folder, ours := strings.CutPrefix(path, "drover/")
		if slices.ContainsFunc(linuxOnly, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			t.Errorf("the command line would not build for macOS: %s\nMark the file //go:build linux, and give internal/cli/elsewhere.go a stand-in.",
				strings.Join(chain, " -> "))
		}
		if !ours || seen[path] {
			return
		}
		seen[path] = true
		pkg, err := darwin.ImportDir("../../"+folder, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.GoFiles {
			source, err := os.ReadFile(filepath.Join(pkg.Dir, name))
			if field := linuxFields.Find(source); err != nil || field != nil {
				t.Errorf("%s/%s would not build for macOS: %s %v", folder, name, field, err)
			}
		}
		for _, imported := range pkg.Imports {
			visit(append(slices.Clip(chain), imported))
		}
	}
	visit([]string{"drover/cmd/drover"})
	if !seen["drover/internal/api"] {
		t.Errorf("followed the imports only to %v", seen)
	}
}
