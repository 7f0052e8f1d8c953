package importer

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"drover/internal/config"
)

var update = flag.Bool("update", false, "write the results into testdata")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A story is an archive whose first line names the files to import, and whose
// last file is the result.
type story struct {
	path   string
	inputs *txtar.Archive
	want   string
}

func stories(t testing.TB) (all []story) {
	paths, err := filepath.Glob("testdata/*.txtar")
	must(t, err)
	if len(paths) == 0 {
		t.Fatal("found no stories")
	}
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		must(t, err)
		s := story{path: path, inputs: archive}
		if last := len(archive.Files) - 1; archive.Files[last].Name == "result" {
			s.want, archive.Files = string(archive.Files[last].Data), archive.Files[:last]
		}
		all = append(all, s)
	}
	return all
}

// run imports the files after save has changed each.
func (s story) run(t *testing.T, save func(string) string) string {
	dir := t.TempDir()
	for _, f := range s.inputs.Files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, f.Name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, f.Name), []byte(save(string(f.Data))), 0o600))
	}
	names, _, _ := strings.Cut(string(s.inputs.Comment), "\n")
	var paths []string
	for name := range strings.FieldsSeq(names) {
		paths = append(paths, filepath.Join(dir, name))
	}
	result, err := Import(paths, Options{})
	must(t, err)
	if errs := config.Refusals(result.YAML, dir, os.ReadFile); len(errs) > 0 {
		t.Errorf("drover refuses the config:\n%v", errs)
	}
	text := fmt.Sprintf("%s\ncomplete: %v\n", result.YAML, result.Complete())
	for _, e := range result.Report {
		if !e.Kind.Quiet() {
			text += e.String() + "\n"
		}
	}
	return strings.ReplaceAll(text, dir+"/", "")
}

func TestStories(t *testing.T) {
	for _, s := range stories(t) {
		t.Run(filepath.Base(s.path), func(t *testing.T) {
			got := s.run(t, func(text string) string { return text })
			if *update {
				s.inputs.Files = append(s.inputs.Files, txtar.File{Name: "result", Data: []byte(got)})
				must(t, os.WriteFile(s.path, txtar.Format(s.inputs), 0o600))
			} else if diff := cmp.Diff(s.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSameResultHoweverTheFilesAreSaved(t *testing.T) {
	indent := regexp.MustCompile(`(?m)^ +([\w-]+) `)
	for name, save := range map[string]func(string) string{
		"CRLF":             func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"BOM":              func(text string) string { return "\ufeff" + text },
		"tabs":             func(text string) string { return indent.ReplaceAllString(text, "\t$1\t") },
		"trailing blanks":  func(text string) string { return strings.ReplaceAll(text, "\n", " \t\n") },
		"no final newline": func(text string) string { return strings.TrimRight(text, "\n") },
	} {
		for _, s := range stories(t) {
			if diff := cmp.Diff(s.want, s.run(t, save)); diff != "" && !*update {
				t.Errorf("%s with %s:\n%s", s.path, name, diff)
			}
		}
	}
}

func TestNothingPassesAsConvertedThatIsNot(t *testing.T) {
	const zone = "zone \"a.example\" { type master; file \"db\"; };\n"
	var scattered string
	for i := range 100 {
		scattered += fmt.Sprintf("%d.0.2.1; ", i+11)
	}
	for _, c := range []struct{ text, report, absent string }{
		{"options { blackhole { " + scattered + "}; };\n" + zone, "error: blackhole: the list passes the limit of 1024 subnets", "a.example"},
		{"options { allow-query { !{ !{ " + scattered + "}; any; }; any; }; };\n" + zone, "error: allow-query: the list passes the limit", "a.example:"},
		{"options { allow-transfer port 853 transport tls { any; }; };\n" + zone, "error: allow-transfer: drover copies zones", "  transfer:"},
		{
			"virtual_server 192.0.2.1 80 {\nreal_server 192.0.2.2 80 {\nHTTP_GET {\nurl {\nregex fine\ndigest " + strings.Repeat("a", 32) + "\n}\n}\n}\n}\n",
			"f:5: unsupported: regex", "body:",
		},
	} {
		t.Chdir(t.TempDir())
		must(t, os.WriteFile("f", []byte(c.text), 0o600))
		must(t, os.WriteFile("db", []byte("@ 60 A 192.0.2.1\n"), 0o600))
		result, err := Import([]string{"f"}, Options{})
		must(t, err)
		if text := string(result.YAML); !strings.Contains(text, c.report) || strings.Contains(text, c.absent) {
			t.Errorf("want %q and no %q for\n%.200s\nin\n%s", c.report, c.absent, c.text, text)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	const instance, options = "vrrp_instance a {\n", "options {\n"
	for text, want := range map[string]string{
		"":                          "f: is empty",
		"hello\n":                   "f: is not a config of",
		"a\x00b":                    "f: has NUL bytes",
		strings.Repeat("a", 70_000): "f:1: the line is longer than the limit of 64 KiB",
		strings.Repeat("\n", 5<<20): "f: is larger than the limit of 4 MiB",

		instance + "priority 1\n":                       `f:1: the block of "vrrp_instance" is never closed`,
		instance + "}\n}\n":                             "f:3: this } closes no block",
		instance + "notify \"a\n}\n":                    "f:2: a quote is not closed",
		instance + strings.Repeat("a {\n", 40):          "f:33: blocks are nested deeper than the limit of 32",
		"$A=x$A $A\n" + instance + "$A\n}":              "f:3: with its parameters replaced, the line passes the limit",
		"$A=$A\n" + instance + "$A\n}":                  "f:3: parameters are replaced more than 64 times",
		instance + "~SEQ(A,999) ~SEQ(B,999) debug\n}\n": "f:2: the file passes the limit of 100000 statements",
		instance + "}\ninclude again\n":                 "includes are nested deeper than the limit of 16",

		options + "recursion no\n};\n":                          `f:2: a semicolon is missing after "recursion"`,
		options + "version \"x\"\nallow-query { none; };\n};\n": `f:2: a semicolon is missing before "allow-query"`,
		options + "}\nzone \"a\" { };\n":                        `f:2: a semicolon is missing before "zone"`,
		options + "recursion no;\n":                             "f:1: this { is never closed",
		options + "};\n/* more\n":                               "f:3: this comment is not closed",
		options + "};\n" + options + "};\n":                     "f:3: there are options at f:1 already",
		options + strings.Repeat("{\n", 40):                     "f:33: blocks are nested deeper than the limit of 32",
		options + "};\ninclude \"f\";\n":                        "f:3: includes are nested deeper than the limit of 16",

		"[Service]\nExecStart=/bin/a\n  -b\n": "f:3: expected [Section] or Key=value",
	} {
		t.Chdir(t.TempDir())
		must(t, os.WriteFile("f", []byte(text), 0o600))
		must(t, os.WriteFile("again", []byte("include f\n"), 0o600))
		if _, err := Import([]string{"f"}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q:\n got %v\nwant %s", text, err, want)
		}
	}
}
