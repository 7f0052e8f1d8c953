// Package source reads the files of other programs as text, within limits, and
// names places in them.
package source

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"drover/internal/escape"
)

// The limits of one import. docs/guides/migration.md states them.
const (
	MaxFileSize     = 4 << 20  // bytes of one file
	MaxTotalSize    = 16 << 20 // bytes of all files, counting each time one is included
	MaxFiles        = 1024     // counting each time one is included
	MaxLineSize     = 64 << 10 // bytes of one line, also after variables are replaced
	MaxIncludeDepth = 16
	MaxNesting      = 32      // blocks within blocks
	MaxStatements   = 100_000 // of one file with its includes
)

// Pos is a place in a file.
type Pos struct {
	File string
	Line int // from 1; 0 is the whole file
	// Index tells apart the statements of one line. It is never shown.
	Index int
}

// String gives "file:line".
func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Errorf makes the error for input that cannot be read any further.
func (p Pos) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", escape.Printable(p.String()), escape.Printable(fmt.Sprintf(format, args...)))
}

// File is a text file, however an editor saved it.
type File struct {
	Path string // as the user or an include gave it
	// Lines are valid UTF-8 with no line ends and no trailing blanks.
	Lines []string
	depth int // of includes
}

// Pos returns the place of Lines[i].
func (f *File) Pos(i int) Pos { return Pos{File: f.Path, Line: i + 1} }

// New reads data as UTF-8, as UTF-16 if a byte order mark says so, and line by
// line as Windows-1252 where it is neither.
func New(path string, data []byte) (*File, error) {
	whole := Pos{File: path}
	if len(data) > MaxFileSize {
		return nil, whole.Errorf("is larger than the limit of %d MiB", MaxFileSize>>20)
	}
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		if text, err := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Bytes(data); err == nil {
			data = text
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, whole.Errorf("has NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark; save it as UTF-8")
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data))
	f := &File{Path: path, Lines: strings.Split(strings.TrimSuffix(text, "\x1a"), "\n")}
	for i, line := range f.Lines {
		if len(line) > MaxLineSize {
			return nil, f.Pos(i).Errorf("the line is longer than the limit of %d KiB", MaxLineSize>>10)
		}
		line = strings.TrimLeft(line, "\ufeff") // also where files were joined
		if !utf8.ValidString(line) {
			line, _ = charmap.Windows1252.NewDecoder().String(line) // it takes every byte
		}
		f.Lines[i] = strings.TrimRight(line, " \t\f\v")
	}
	for n := len(f.Lines); n > 0 && f.Lines[n-1] == ""; n-- {
		f.Lines = f.Lines[:n-1]
	}
	return f, nil
}
