package haproxy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"drover/internal/importer/source"
)

// lexer cuts one line into words, by sections 2.2 and 2.3 of HAProxy's manual.
type lexer struct {
	env func(name string) (string, bool)

	words  []string
	unset  string // a variable that has no value and no default
	word   strings.Builder
	inWord bool // also if it is empty, as ""
	size   int
}

func (l *lexer) split(line string) error {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == quote:
			quote = 0
		case quote == '\'':
			l.add(line[i : i+1])
		case quote == 0 && (c == '"' || c == '\''):
			quote, l.inWord = c, true
		case c == '\\':
			text, size, err := unescape(line[i+1:], quote != 0)
			if err != nil {
				return err
			}
			l.add(text)
			i += size
		case c == '$' && quote != 0:
			size, err := l.expand(line[i:])
			if err != nil {
				return err
			}
			i += size - 1
		case quote == 0 && c == '#':
			i = len(line)
		case quote == 0 && strings.IndexByte(" \t\f\v", c) >= 0:
			l.endWord()
		default:
			l.add(line[i : i+1])
		}
		if l.size > source.MaxLineSize {
			return fmt.Errorf("with its variables, the line passes the limit of %d KiB", source.MaxLineSize>>10)
		}
	}
	if quote != 0 {
		return fmt.Errorf("the quote %c is not closed", quote)
	}
	l.endWord()
	return nil
}

func (l *lexer) add(text string) {
	l.word.WriteString(text)
	l.inWord, l.size = true, l.size+len(text)
}

func (l *lexer) endWord() {
	if l.inWord {
		l.words = append(l.words, l.word.String())
	}
	l.word.Reset()
	l.inWord = false
}

// unescape reads what follows a backslash. Before any other character the backslash
// stays, as regular expressions need it to.
func unescape(rest string, quoted bool) (text string, size int, err error) {
	if rest == "" {
		return " ", 0, nil // the loader has trimmed the blank that it escaped
	}
	switch c := rest[0]; {
	case strings.IndexByte(" #\\'\"", c) >= 0, c == '$' && quoted:
		return rest[:1], 1, nil
	case c == 'n':
		return "\n", 1, nil
	case c == 'r':
		return "\r", 1, nil
	case c == 't':
		return "\t", 1, nil
	case c == 'x':
		n, err := strconv.ParseUint(rest[1:min(3, len(rest))], 16, 8)
		if err != nil || len(rest) < 3 {
			return "", 0, errors.New(`\x needs two hexadecimal digits`)
		}
		return string([]byte{byte(n)}), 3, nil
	}
	return `\`, 0, nil
}

var variable = regexp.MustCompile(`^\$(?:(\.?[A-Za-z_]\w*)|\{(\.?[A-Za-z_]\w*)(\[\*\])?(-[^}]*)?\})`)

// expand replaces the variable at the start of text, and returns its size.
func (l *lexer) expand(text string) (size int, err error) {
	m := variable.FindStringSubmatch(text)
	if m == nil {
		return 0, errors.New(`a $ in double quotes must begin a variable; write \$ for the sign`)
	}
	name, fallback := m[1]+m[2], m[4]
	value, ok := l.env(name)
	if !ok && fallback != "" {
		value = fallback[1:]
	} else if !ok {
		l.unset = name
	}
	if m[3] == "" {
		l.add(value)
		return len(m[0]), nil
	}
	for i, word := range strings.Fields(value) {
		if i > 0 {
			l.endWord()
		}
		l.add(word)
	}
	return len(m[0]), nil
}
