package importer

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/importer/source"
	"drover/internal/lab/property"
)

// survive fails unless text is refused by its line, or gives a config that drover accepts.
func survive(t interface{ Fatalf(string, ...any) }, name, text string) {
	f, err := source.New(name, []byte(text))
	if err != nil {
		return
	}
	loader := &source.Loader{Confined: true}
	result, err := Convert(loader, []*source.File{f}, Options{})
	if err != nil {
		if !strings.HasPrefix(err.Error(), name+":") && !strings.Contains(err.Error(), "limit") {
			t.Fatalf("%v, for\n%s", err, text)
		}
		return
	}
	absent := func(string) ([]byte, error) { return nil, os.ErrNotExist }
	if errs := config.Refusals(result.YAML, "/", absent); len(errs) > 0 {
		t.Fatalf("%v, in\n%s\nfor\n%s", errs, result.YAML, text)
	}
}

func samples(t testing.TB) (texts []string) {
	for _, s := range stories(t) {
		for _, f := range s.inputs.Files {
			if strings.HasSuffix(f.Name, ".conf") || strings.HasSuffix(f.Name, ".service") {
				texts = append(texts, string(f.Data))
			}
		}
	}
	return texts
}

// vocabulary is every keyword in the formats' own code, so that damage reaches each.
func vocabulary(t testing.TB) (words []string) {
	keyword := regexp.MustCompile(`"([\w%.-]+)"`)
	for _, format := range []string{"keepalived", "bind", "fleet"} {
		paths, err := filepath.Glob(format + "/*.go")
		must(t, err)
		for _, path := range paths {
			code, err := os.ReadFile(path)
			must(t, err)
			for _, m := range keyword.FindAllSubmatch(code, -1) {
				words = append(words, string(m[1]))
			}
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func TestDamagedFilesNeverCrash(t *testing.T) {
	all := samples(t)
	word := rapid.OneOf(
		rapid.SampledFrom(vocabulary(t)), rapid.SampledFrom(strings.Fields(strings.Join(all, " "))),
		rapid.SampledFrom([]string{`""`, `''`, `" "`, `\`, `"\0"`, "\n", "!", "{ }", ";", "=", "0", "-1", "99999999999", "::", "%", "$", "é", "\x1b"}),
	)
	property.Check(t, func(t *rapid.T) {
		lines := strings.Split(rapid.SampledFrom(all).Draw(t, "file"), "\n")
		for range rapid.IntRange(1, 3).Draw(t, "faults") {
			i := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
			words := strings.Fields(lines[i])
			from := rapid.IntRange(0, len(words)).Draw(t, "from")
			to := rapid.IntRange(from, min(from+2, len(words))).Draw(t, "to")
			lines[i] = strings.Join(slices.Replace(words, from, to, rapid.SliceOfN(word, 0, 2).Draw(t, "words")...), " ")
		}
		survive(t, "f@.service", strings.Join(lines, "\n"))
	})
}

func FuzzImport(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) { survive(t, "f@.service", text) })
}
