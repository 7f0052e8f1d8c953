package layout_test

import (
	"go/ast"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheProcessesPackagesHaveTestsOfTheirOwn(t *testing.T) {
	seen := map[string]bool{}
	eachFile(t, func(name string, _ *ast.File) {
		folder := path.Dir(name)
		if seen[folder] || !slices.Contains([]string{"keeper", "worker", "child"}, strings.Split(folder, "/")[1]) {
			return
		}
		seen[folder] = true
		if tests, _ := filepath.Glob("../../" + folder + "/*_test.go"); len(tests) == 0 {
			t.Errorf("%s has no tests; put what it needs of the machine behind a small interface, and test it without root", folder)
		}
	})
	if len(seen) == 0 {
		t.Error("it finds no such package")
	}
}
