package mention

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestCalls(t *testing.T) {
	for script, want := range map[string]string{
		`x=$("$DROVER" --data /d status --json)`:                     "drover status",
		"/opt/drover-1.2 \\\n  scale web 3":                          "drover scale",
		"#!/usr/bin/python3\nrun(['drover', 'backend', 'drain', x])": "drover backend",
		"true # drover status":                                       "",
		"drover check /etc/drover/config":                            "",
		"cat /etc/drover status.txt":                                 "",
		"export DROVER_SERVER=https://x\ndrover status":              "",
	} {
		var m Mentions
		if !strings.HasPrefix(script, "#!") {
			script = "#!/bin/sh\n" + script
		}
		m.File(script)
		if m.Call != want {
			t.Errorf("%q: got %q, want %q", script, m.Call, want)
		}
	}
}

func TestAnyTextIsRead(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"sh", "-c", " ", "'", `"`, `\`, ">", "<", ";", "\n", "#", "#!", "cp", "a=", "/x", "$(", "\x00", "é"})
	property.Check(t, func(t *rapid.T) {
		words := rapid.SliceOf(pieces).Draw(t, "words")
		var m Mentions
		m.Command(words)
		m.Shell(strings.Join(words, ""))
		m.File(strings.Join(words, ""))
		if slices.Contains(m.Reads, "") || slices.Contains(m.Writes, "") {
			t.Fatalf("an empty path in %+v", m)
		}
	})
}

func TestPathsAreFoundHoweverTheyAreQuoted(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		path := func(label string) (plain, written string) {
			plain = rapid.StringMatching(`(/[a-z][a-z ;>]{0,5}){1,3}`).Draw(t, label)
			escaped := strings.NewReplacer(" ", `\ `, ";", `\;`, ">", `\>`).Replace(plain)
			return plain, rapid.SampledFrom([]string{"'" + plain + "'", `"` + plain + `"`, escaped}).Draw(t, "quoting")
		}
		input, in := path("input")
		output, out := path("output")
		before := rapid.SampledFrom([]string{"", "true && ", "if x; then ", "(", "A=1 exec ", "timeout 5 "}).Draw(t, "before")
		var m Mentions
		m.Command([]string{"/bin/sh", "-ec", before + "sort " + in + rapid.SampledFrom([]string{">", " >> ", " 2>&1 | tee "}).Draw(t, "to") + out})
		if !slices.Contains(m.Programs, "sort") || !slices.Contains(m.Reads, input) || !slices.Contains(m.Writes, output) || slices.Contains(m.Writes, "1") {
			t.Fatalf("found %+v", m)
		}
	})
}
