// Package logs keeps the output of replicas on disk, and reads it back.
//
// A replica's log is a folder of files, each named by the offset of its first
// byte in all that the replica ever wrote. Rotation renames nothing, so an
// offset is a cursor that stays true. A line is "TIME STREAM TEXT".
package logs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"drover/internal/config"
)

// MaxLine is the length at which a line is split.
const MaxLine = 16 << 10

// The streams of a log.
const (
	Stdout = "out"
	Stderr = "err"
	Drover = "drover" // what drover did with the replica
)

// segment is one file of a log.
type segment struct {
	path       string
	start, end int64
}

// segments lists a log's files, oldest first.
func segments(dir string) (list []segment) {
	entries, _ := os.ReadDir(dir) // none: an empty log
	for _, entry := range entries {
		digits, ours := strings.CutSuffix(entry.Name(), ".log")
		start, err := strconv.ParseInt(digits, 10, 64)
		if info, gone := entry.Info(); ours && err == nil && gone == nil {
			list = append(list, segment{filepath.Join(dir, entry.Name()), start, start + info.Size()})
		}
	}
	return list
}

// Writer appends to one log. What the disk refuses is dropped: a full disk must
// not stop a replica.
type Writer struct {
	dir string

	mu     sync.Mutex
	limits config.LogLimits
	file   *os.File
	size   int64
	last   string
}

// NewWriter continues the log in dir.
func NewWriter(dir string, limits config.LogLimits) *Writer {
	return &Writer{dir: dir, limits: limits}
}

// SetLimits takes effect at the next line.
func (w *Writer) SetLimits(limits config.LogLimits) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limits = limits
}

// Last returns the latest line of the program itself, and forgets it.
func (w *Writer) Last() (line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	line, w.last = w.last, ""
	return line
}

// Write adds lines, which hold no line feed.
func (w *Writer) Write(stream string, lines ...[]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	prefix := time.Now().UTC().Format("2006-01-02T15:04:05.000000Z ") + stream + " "
	var batch []byte
	for _, line := range lines {
		if w.file == nil || w.size+int64(len(batch)+len(prefix)+len(line)) >= w.limits.Size {
			w.flush(batch)
			batch = batch[:0]
			w.rotate()
		}
		batch = append(append(append(batch, prefix...), line...), '\n')
		if stream != Drover && len(bytes.TrimSpace(line)) > 0 {
			w.last = string(line)
		}
	}
	w.flush(batch)
}

func (w *Writer) flush(batch []byte) {
	if w.file == nil || len(batch) == 0 {
		return
	}
	if _, err := w.file.Write(batch); err != nil {
		_ = w.file.Truncate(w.size) // readers skip half a line, should this fail too
		return
	}
	w.size += int64(len(batch))
}

// rotate starts a file. The first one continues the log's last, if that is whole.
func (w *Writer) rotate() {
	first := w.file == nil
	if !first {
		w.file.Close()
	}
	_ = os.MkdirAll(w.dir, 0o700) // opening the file fails too
	old, start := segments(w.dir), int64(0)
	w.size = 0
	if len(old) > 0 {
		last := old[len(old)-1]
		start = last.end
		if size := last.end - last.start; size == 0 || first && size < w.limits.Size-2*MaxLine && last.whole() {
			start, w.size, old = last.start, size, old[:len(old)-1]
		}
	}
	w.file, _ = os.OpenFile(filepath.Join(w.dir, fmt.Sprintf("%016d.log", start)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	for ; w.file != nil && len(old) >= max(w.limits.Keep, 1); old = old[1:] {
		os.Remove(old[0].path)
	}
}

func (s segment) whole() bool { return string(s.read(s.end-1, 1)) == "\n" }

// read returns what it can of size bytes at a log's offset.
func (s segment) read(offset, size int64) []byte {
	file, err := os.Open(s.path)
	if err != nil {
		return nil // rotated away
	}
	defer file.Close()
	data := make([]byte, min(size, s.end-offset))
	n, _ := file.ReadAt(data, offset-s.start)
	return data[:n]
}

// Stream returns a writer that cuts what it is given into lines. Close writes
// a last line that has no end.
func (w *Writer) Stream(name string) io.WriteCloser { return &stream{log: w, name: name} }

type stream struct {
	log  *Writer
	name string
	mu   sync.Mutex
	rest []byte
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data := append(s.rest, p...) //nolint:gocritic // rest is replaced below
	var lines [][]byte
	for {
		if end := bytes.IndexByte(data[:min(len(data), MaxLine+1)], '\n'); end >= 0 {
			lines, data = append(lines, bytes.TrimSuffix(data[:end], []byte("\r"))), data[end+1:]
		} else if len(data) > MaxLine {
			for end = MaxLine; end > MaxLine-utf8.UTFMax && !utf8.RuneStart(data[end]); end-- {
			}
			lines, data = append(lines, data[:end]), data[end:]
		} else {
			break
		}
	}
	s.log.Write(s.name, lines...)
	s.rest = append(s.rest[:0], data...)
	return len(p), nil
}

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.rest) > 0 {
		s.log.Write(s.name, s.rest)
	}
	s.rest = nil
	return nil
}
