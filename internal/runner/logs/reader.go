package logs

import (
	"bytes"
	"slices"
	"sort"
	"strings"
	"time"
)

// block is how much is read at a time. It holds several of the longest lines.
const block = 256 << 10

// Line is one line of a log.
type Line struct {
	Time   time.Time
	Stream string
	Text   string
}

// Read returns some of the lines from an offset on, the offset after them, and
// whether more are there already.
func Read(dir string, offset int64) (lines []Line, next int64, more bool) {
	list := segments(dir)
	if len(list) == 0 {
		return nil, offset, false
	}
	end := list[len(list)-1].end
	if offset > end { // the log was deleted and begun again
		offset = 0
	}
	budget := int64(block)
	for i, s := range list {
		if offset = max(offset, s.start); offset >= s.end {
			continue
		}
		data := s.read(offset, budget)
		whole := data[:bytes.LastIndexByte(data, '\n')+1]
		for text := range strings.Lines(string(whole)) {
			if line, ok := parse(text); ok {
				lines = append(lines, line)
			}
		}
		budget -= int64(len(data))
		if budget == 0 {
			if len(whole) == 0 && len(data) == block {
				whole = data // not a log's content
			}
			return lines, offset + int64(len(whole)), true
		}
		if i == len(list)-1 {
			return lines, offset + int64(len(whole)), false // the rest is being written
		}
		offset = s.end
	}
	return lines, offset, false
}

func parse(text string) (line Line, ok bool) {
	stamp, rest, _ := strings.Cut(strings.TrimSuffix(text, "\n"), " ")
	line.Stream, line.Text, ok = strings.Cut(rest, " ")
	var err error
	line.Time, err = time.Parse(time.RFC3339Nano, stamp)
	return line, ok && err == nil
}

// Tail returns the offset of the last count lines.
func Tail(dir string, count int) int64 {
	for _, s := range slices.Backward(segments(dir)) {
		for end := s.end; end > s.start; end -= block {
			start := max(s.start, end-block)
			data := s.read(start, end-start)
			for i := bytes.LastIndexByte(data, '\n'); i >= 0; i = bytes.LastIndexByte(data[:i], '\n') {
				count--
				if count < 0 {
					return start + int64(i) + 1
				}
			}
		}
	}
	return 0
}

// Since returns the offset of the first line that is no older than a time.
func Since(dir string, since time.Time) int64 {
	var end int64
	for _, s := range segments(dir) {
		end = s.end
		skipped := sort.Search(int(s.end-s.start), func(i int) bool {
			_, line, ok := s.lineFrom(s.start + int64(i))
			return !ok || !line.Time.Before(since)
		})
		if start, _, _ := s.lineFrom(s.start + int64(skipped)); start < s.end {
			return start
		}
	}
	return end
}

// lineFrom returns the first line that starts at an offset or after it.
func (s segment) lineFrom(offset int64) (start int64, line Line, ok bool) {
	const longest = MaxLine + 64 // with its time and stream
	start = offset
	if offset > s.start {
		rest, _, _ := bytes.Cut(s.read(offset-1, longest), []byte("\n"))
		start = min(offset+int64(len(rest)), s.end)
	}
	line, ok = parse(string(s.read(start, 64)))
	return start, line, ok
}
