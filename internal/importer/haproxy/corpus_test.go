package haproxy_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/importer"
	"drover/internal/importer/source"
	"drover/internal/lab/pki"
	"drover/internal/lab/property"
)

func readAll(t testing.TB, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // the pattern is sound
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[path] = string(data)
		}
	}
	return files
}

func samples(t testing.TB) map[string]string {
	files := readAll(t, "../../../e2e/testdata/haproxy/*.cfg")
	if len(files) == 0 {
		t.Fatal("found no samples")
	}
	return files
}

var certificates = regexp.MustCompile(`(\scrt(-list)?)\s+\S+`)

// The corpus has no certificates, so each that a file names is replaced by one that exists.
func TestCorpusImportsAndPassesTheCheck(t *testing.T) {
	corpus := cmp.Or(os.Getenv("DROVER_CORPUS"), "../../../../shared/corpus")
	files := readAll(t, corpus+"/haproxy/*/*", corpus+"/reference/*/haproxy.cfg")
	if len(files) == 0 {
		t.Skipf("SKIPPED: %s has no haproxy/; set DROVER_CORPUS to the folder that holds it", corpus)
	}
	for path, text := range files {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			if result, err := importer.Import([]string{path}, importer.Options{}); err != nil || !result.Complete() {
				t.Fatal(err, failures(result))
			}
			sameHoweverSaved(t, text)
			dir := t.TempDir()
			for name, data := range map[string][]byte{
				"h.cfg": []byte(certificates.ReplaceAllString(text, "$1 site$2")), "site-list": []byte("site"), "site": pki.NewAuthority("ca").Issue("a").PEM(),
			} {
				if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			result, err := importer.Import([]string{dir + "/h.cfg"}, importer.Options{})
			if err != nil || len(load(t, result).Balancers) == 0 {
				t.Error("no balancer", err)
			}
		})
	}
}

func TestSameResultHoweverTheFileIsSaved(t *testing.T) {
	for _, text := range samples(t) {
		sameHoweverSaved(t, strings.ReplaceAll(text, "map(hosts.map)", "lower"))
	}
}

func sameHoweverSaved(t *testing.T, text string) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	want := outcome(t, text)
	for name, variant := range map[string]string{
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text,
		"tabs":            regexp.MustCompile(`(?m)^ *([\w-]+) +`).ReplaceAllString(text, "\t$1\t"),
		"trailing blanks": strings.ReplaceAll(text, "\n", " \t\n"), "no final newline": strings.TrimRight(text, "\n"),
	} {
		if got := outcome(t, variant); got != want {
			t.Errorf("with %s:\n%s\nwant\n%s", name, got, want)
		}
	}
}

// survive fails unless text is refused by its line, or every statement has a verdict.
func survive(t interface{ Fatalf(string, ...any) }, text string) {
	result, err := convert(text)
	if err != nil {
		if !strings.HasPrefix(err.Error(), "h.cfg:") {
			t.Fatalf("%v, for\n%s", err, text)
		}
		return
	}
	judged := map[int]bool{}
	for _, e := range result.Report {
		judged[e.Line] = true
	}
	f, _ := source.New("h.cfg", []byte(text)) // it has been read before
	for i, line := range f.Lines {
		if line = strings.TrimSpace(line); line != "" && 'a' <= line[0] && line[0] <= 'z' && !judged[i+1] {
			t.Fatalf("line %d has no verdict in\n%s", i+1, text)
		}
	}
}

// vocabulary is every word in the importer's own strings, so that damage reaches each directive.
func vocabulary(t testing.TB) (words []string) {
	for _, code := range readAll(t, "*.go") {
		for _, quoted := range regexp.MustCompile("`[^`]*`|\"[^\"\n]*\"").FindAllString(code, -1) {
			words = append(words, strings.Fields(quoted[1:len(quoted)-1])...)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func TestDamagedFilesNeverCrash(t *testing.T) {
	var all []string
	for _, text := range samples(t) {
		text, _, _ = strings.Cut(text, "\n#> ")
		all = append(all, text)
	}
	slices.Sort(all)
	word := rapid.OneOf(rapid.SampledFrom(vocabulary(t)), rapid.SampledFrom(strings.Fields(strings.Join(all, " "))), rapid.SampledFrom([]string{`""`, "\n", "!", "{", "}"}))
	property.Check(t, func(t *rapid.T) {
		lines := strings.Split(rapid.SampledFrom(all).Draw(t, "file"), "\n")
		for range rapid.IntRange(1, 4).Draw(t, "faults") {
			i := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
			words := strings.Fields(lines[i])
			from := rapid.IntRange(0, len(words)).Draw(t, "from")
			words = slices.Replace(words, from, rapid.IntRange(from, len(words)).Draw(t, "to"), rapid.SliceOfN(word, 0, 3).Draw(t, "words")...)
			lines[i] = strings.Join(words, " ")
		}
		survive(t, strings.Join(lines, "\n"))
	})
}

// Each line of the samples, cut short at each word, and each keyword alone or with empty words.
func TestShortLinesNeverCrash(t *testing.T) {
	lines := map[string]bool{}
	for _, text := range samples(t) {
		for line := range strings.Lines(text) {
			for words := strings.Fields(line); len(words) > 0 && words[0][0] != '#'; words = words[:len(words)-1] {
				lines[strings.Join(words, " ")] = true
			}
		}
	}
	for _, word := range vocabulary(t) {
		if strings.Trim(word, "abcdefghijklmnopqrstuvwxyz-_") == "" {
			lines[word+"\n option "+word+"\n http-request "+word+"\n http-check "+word+"\n stats "+word] = true
		}
	}
	for line := range lines {
		survive(t, web+" option httpchk\n server b 192.0.2.2:80 check\n"+line)
	}
}

func FuzzImport(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) { survive(t, text) })
}
