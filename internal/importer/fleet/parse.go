package fleet

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"drover/internal/importer/source"
)

// setting is one KEY=VALUE of a unit.
type setting struct {
	at                  source.Pos
	section, key, value string
}

// unit is a unit file. Its name is the file's.
type unit struct {
	file     string
	prefix   string // of prefix@instance.service
	instance string
	template bool // it has an @, with or without an instance
	suffix   string
	settings []setting
}

var (
	header     = regexp.MustCompile(`^\[([^\]]+)\]$`)
	assignment = regexp.MustCompile(`(?s)^([\w.-]+)\s*=\s*(.*)$`)
)

func parse(f *source.File) (*unit, error) {
	u := &unit{file: f.Path, suffix: filepath.Ext(f.Path)}
	u.prefix, u.instance, u.template = strings.Cut(strings.TrimSuffix(filepath.Base(f.Path), u.suffix), "@")
	isComment := func(line string) bool { return strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") }
	section := ""
	for i := 0; i < len(f.Lines); i++ {
		at, line := f.Pos(i), strings.TrimSpace(f.Lines[i])
		if line == "" || isComment(line) {
			continue
		}
		for (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 {
			next := ""
			i++
			if i < len(f.Lines) {
				next = strings.TrimSpace(f.Lines[i])
			}
			if !isComment(next) {
				line = strings.TrimSpace(strings.TrimSpace(line[:len(line)-1]) + " " + next)
			}
			if len(line) > source.MaxLineSize {
				return nil, at.Errorf("with those that continue it, the line passes the limit of %d KiB", source.MaxLineSize>>10)
			}
		}
		head, m := header.FindStringSubmatch(line), assignment.FindStringSubmatch(line)
		switch {
		case head != nil:
			section = head[1]
		case m == nil:
			return nil, at.Errorf("expected [Section] or Key=value; does the line before it lack a final backslash?")
		case section == "":
			return nil, at.Errorf("this setting is in no section, such as [Service]")
		case len(u.settings) == maxSettings:
			return nil, at.Errorf("the unit passes the limit of %d settings", maxSettings)
		default:
			u.settings = append(u.settings, setting{at, section, m[1], m[2]})
		}
	}
	return u, nil
}

const maxSettings = 1024

// split reads words with systemd's quotes and escapes. A lone ; comes back as separator.
func split(text string) (words []string, err error) {
	var (
		word   strings.Builder
		inWord bool
		quote  byte
	)
	for text += " "; text != ""; {
		c, rest := text[0], text[1:]
		switch {
		case c == '\\':
			inWord = true
			if value, multibyte, tail, err := strconv.UnquoteChar(text, 0); err == nil && value != 0 && (multibyte || value < 0x80) {
				word.WriteRune(value)
				rest = tail
			} else if i := strings.IndexByte(`"'; s`, rest[0]); i >= 0 && len(rest) > 1 {
				word.WriteByte(`"';  `[i])
				rest = rest[1:]
			} else {
				word.WriteByte(c) // systemd keeps an escape that it does not know
			}
		case quote == 0 && (c == '"' || c == '\''):
			quote, inWord = c, true
		case c == quote:
			quote = 0
		case quote == 0 && !inWord && c == ';' && (rest[0] == ' ' || rest[0] == '\t'):
			words = append(words, separator)
		case quote != 0 || c != ' ' && c != '\t':
			word.WriteByte(c)
			inWord = true
		case inWord:
			words, inWord = append(words, word.String()), false
			word.Reset()
		}
		text = rest
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	return words, nil
}

// separator is no word, as no word holds a NUL.
const separator = "\x00"
