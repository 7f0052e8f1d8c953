package cli

import (
	"strings"
	"testing"

	"drover/internal/api"
)

func TestLogTextStaysText(t *testing.T) {
	var out strings.Builder
	line := api.LogLine{Service: "web", Node: "n\x1b1", Stream: "out", Text: "a\tb\x1b]0;title\a\r\u009b2J\u202eé"}
	want := ` web-0 n\x1b1 | a` + "\t" + `b\x1b]0;title\a\r\u009b2J\u202eé` + "\n"
	if err := writeLogLines(&out, []api.LogLine{line}, false); err != nil || !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
