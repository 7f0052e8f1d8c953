package notice

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const manual = "docs/operate/troubleshooting.md"

var project = os.DirFS("../..")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := fs.ReadFile(project, path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// rows gives the cells of each row under a heading of the manual, by the name in its first. Links become their text.
func rows(t *testing.T, heading string) map[string][]string {
	_, text, _ := strings.Cut(read(t, manual), "\n## "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	text = regexp.MustCompile(`\[([^]]*)\]\([^)]*\)`).ReplaceAllString(text, "$1")
	found := map[string][]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]*)` \\|(.*)\\|$").FindAllStringSubmatch(text, -1) {
		if found[row[1]] != nil {
			t.Errorf("%s has %s twice", manual, row[1])
		}
		for cell := range strings.SplitSeq(row[2], "|") {
			found[row[1]] = append(found[row[1]], strings.TrimSpace(cell))
		}
	}
	return found
}

func TestManualListsEveryWarningAndNoOther(t *testing.T) {
	listed := rows(t, "Warnings")
	for code, d := range codes {
		var hides []string
		for _, symptom := range symptoms[code] {
			hides = append(hides, fmt.Sprintf("`%s`", symptom))
		}
		got := listed[code.text]
		if len(got) != 4 || got[1] == "" || d.remedy == "" || !slices.Equal(got, []string{string(d.severity), got[1], d.remedy, strings.Join(hides, ", ")}) {
			t.Errorf("%s needs the row\n| `%s` | %s | MEANING | %s | %s |\nand has %q", manual, code, d.severity, d.remedy, strings.Join(hides, ", "), got)
		}
		delete(listed, code.text)
	}
	for code := range listed {
		t.Errorf("%s lists the warning %s, which is not declared", manual, code)
	}
}

func TestManualListsEveryEventAndNoOther(t *testing.T) {
	listed := rows(t, "Events")
	for kind, d := range kinds {
		if slices.Contains(d.traits, alsoEvent) {
			d.remedy = "" // it is in the warning's row
		}
		got := listed[kind.text]
		if len(got) != 2 || got[0] != string(d.severity) || got[1] == "" || !strings.HasSuffix(got[1], d.remedy) {
			t.Errorf("%s needs the row\n| `%s` | %s | MEANING %s |\nand has %q", manual, kind, d.severity, d.remedy, got)
		}
		delete(listed, kind.text)
	}
	for kind := range listed {
		t.Errorf("%s lists the event %s, which is not declared", manual, kind)
	}
}

// The types see to it that what is used is declared. This is the other way.
func TestEachIsDeclaredOnceAndUsed(t *testing.T) {
	used := map[string]bool{}
	use := regexp.MustCompile(`\bnotice\.(\w+)(\.Kind\(\))?`)
	err := fs.WalkDir(project, "internal", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, m := range use.FindAllStringSubmatch(read(t, path), -1) {
				used[m[1]], used[m[1]+m[2]] = true, true
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	source := read(t, "internal/notice/codes.go") + read(t, "internal/notice/kinds.go")
	declared := map[string]bool{}
	for _, m := range regexp.MustCompile(`(\w+) += (warning|event)\("([^"]*)"(.*)`).FindAllStringSubmatch(source, -1) {
		variable, class, text, both := m[1], m[2], m[3], strings.Contains(m[4], "alsoEvent")
		switch {
		case declared[class+text], both && declared["event"+text]:
			t.Errorf("%s is declared twice", text)
		case !used[variable]:
			t.Errorf("nothing uses notice.%s", variable)
		case used[variable+".Kind()"] && !both:
			t.Errorf("notice.%s is recorded as an event, and is not declared alsoEvent", variable)
		}
		declared[class+text] = true
		declared["event"+text] = declared["event"+text] || both
	}
	if !declared["warningslow-disk"] || !declared["eventnode-up"] {
		t.Error("the declarations were not found")
	}
}
