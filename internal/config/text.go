package config

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
)

const bom = "\ufeff"

// asUTF8 drops a byte order mark, and converts text that it marks as UTF-16.
func asUTF8(data []byte) []byte {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		if text, err := xunicode.UTF16(xunicode.LittleEndian, xunicode.ExpectBOM).NewDecoder().Bytes(data); err == nil {
			return text
		}
	}
	return bytes.TrimPrefix(data, []byte(bom))
}

// blockHeader matches a line that starts a `|` or `>` text.
var blockHeader = regexp.MustCompile(`^[^#]*[:-] +(&\S+ +)?[|>][-+0-9]{0,2}[ \t]*(#.*)?$`)

// cleanLines undoes the ways in which editors save text, and reports
// characters that cannot be YAML. Bytes that are not UTF-8 become U+FFFD, which
// is harmless in a comment and refused in a value.
func cleanLines(data []byte, errs *report) []string {
	data = asUTF8(data)
	if bytes.IndexByte(data, 0) >= 0 {
		errs.add(position{}, "", "has NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte order mark; save it as UTF-8")
		return nil
	}
	text := strings.ToValidUTF8(string(data), string(utf8.RuneError))
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	blockIndent := -1 // lines indented further are literal text
	for i, line := range lines {
		line = strings.TrimPrefix(line, bom) // from joined files
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		content := strings.TrimLeftFunc(line, unicode.IsSpace)
		lines[i] = line
		if blockIndent >= 0 && (spaces > blockIndent || spaces == len(line)) {
			continue
		}
		blockIndent = -1
		at := position{i + 1, spaces + 1}
		switch {
		case content == "" || content[0] == '#':
			lines[i] = line[:spaces] + content
		case line[spaces] == '\t':
			errs.add(at, "", "this line is indented with a tab; YAML allows only spaces")
		case len(content) < len(line)-spaces:
			r, _ := utf8.DecodeRuneInString(line[spaces:])
			errs.add(at, "", "this line is indented with %U, which only looks like a space; use plain spaces", r)
		case strings.Contains(line, ":\u00a0") && !strings.Contains(line, ": "):
			errs.add(at, "", "the colon is followed by U+00A0, which only looks like a space; use a plain space")
		case strings.HasPrefix(line, "```"):
			errs.add(at, "", "this line is a Markdown code fence; remove it")
		case strings.HasPrefix(line, "<<<<<<<"):
			errs.add(at, "", "this line is the marker of a merge conflict; resolve it")
		case blockHeader.MatchString(line):
			blockIndent = spaces
		}
	}
	return lines
}
