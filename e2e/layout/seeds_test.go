package layout_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestPropertyTestsHaveAFixedSeed(t *testing.T) {
	root, unseeded := os.DirFS("../.."), regexp.MustCompile(`\brapid\.(Make)?Check\(`)
	for _, folder := range []string{"bench", "cmd", "e2e", "internal"} {
		err := fs.WalkDir(root, folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(root, name)
			if unseeded.Match(source) {
				t.Errorf("%s lets rapid choose a random seed: use property.Check", name)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
