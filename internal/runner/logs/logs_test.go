package logs

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"drover/internal/config"
)

func readAll(dir string, offset int64) (texts []string, next int64) {
	for more := true; more; {
		var lines []Line
		lines, offset, more = Read(dir, offset)
		for _, line := range lines {
			texts = append(texts, line.Text)
		}
	}
	return texts, offset
}

func TestAFollowerSeesEachLineOnceThroughRotationsAndRestarts(t *testing.T) {
	dir, limits, random := t.TempDir(), config.LogLimits{Size: 200 << 10, Keep: 3}, rand.New(rand.NewPCG(1, 2))
	var (
		written, seen []string
		offset        int64
	)
	for range 20 {
		out, text := NewWriter(dir, limits).Stream(Stdout), ""
		for range random.IntN(100) {
			line := fmt.Sprint(len(written), " ", strings.Repeat("é", random.IntN(1500)))
			written, text = append(written, line), text+line+"\r\n"
		}
		for text != "" {
			n := min(len(text), random.IntN(50_000))
			_, _ = out.Write([]byte(text[:n]))
			text = text[n:]
			var texts []string
			texts, offset = readAll(dir, offset)
			seen = append(seen, texts...)
		}
	}
	if !slices.Equal(seen, written) {
		t.Fatalf("saw %d lines of %d, or others", len(seen), len(written))
	}
	files := segments(dir)
	if len(files) != limits.Keep || slices.ContainsFunc(files, func(s segment) bool { return s.end-s.start > limits.Size }) {
		t.Errorf("kept %+v", files)
	}
	kept, _ := readAll(dir, 0)
	for _, count := range []int{0, 1, 200, len(kept), len(written)} {
		if got, _ := readAll(dir, Tail(dir, count)); !slices.Equal(got, written[len(written)-min(count, len(kept)):]) {
			t.Errorf("the last %d lines: got %d, or others", count, len(got))
		}
	}
}

func TestALongLineIsSplitBetweenCharacters(t *testing.T) {
	dir, text := t.TempDir(), strings.Repeat("€", MaxLine)
	out := NewWriter(dir, config.LogLimits{Size: 1 << 20, Keep: 2}).Stream(Stderr)
	_, _ = out.Write([]byte(text))
	out.Close()
	parts, _ := readAll(dir, 0)
	if strings.Join(parts, "") != text || slices.ContainsFunc(parts, func(p string) bool { return len(p) > MaxLine || !utf8.ValidString(p) }) {
		t.Errorf("got %d parts that do not fit", len(parts))
	}
}

func TestDamageCostsOnlyItself(t *testing.T) {
	dir, limits := t.TempDir(), config.LogLimits{Size: 1 << 20, Keep: 3}
	NewWriter(dir, limits).Write(Stdout, []byte("before"))
	// A power cut can leave zeros at a file's end.
	if err := os.Truncate(segments(dir)[0].path, 3*block); err != nil {
		t.Fatal(err)
	}
	NewWriter(dir, limits).Write(Stdout, []byte("after"))
	if got, _ := readAll(dir, 0); !slices.Equal(got, []string{"before", "after"}) {
		t.Errorf("got %q", got)
	}
}
