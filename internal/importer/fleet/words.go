package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drover/internal/importer/shell"
	"drover/internal/importer/source"
)

// Until a word is written out, a variable that is known only when a replica runs
// stands in it between NULs, which no text of a unit holds.
func variable(name string) string { return "\x00" + name + "\x00" }

// splitAtRun starts the name of a variable whose value the shell splits into words.
const splitAtRun = "*"

var specifier = regexp.MustCompile(`%[A-Za-z%]`)

// specifiers replaces %i and its like.
func (s *service) specifiers(text string, at source.Pos) string {
	return specifier.ReplaceAllStringFunc(text, func(match string) string {
		instance, name := s.instance, s.prefix
		if s.template && instance == "" {
			instance = variable("DROVER_INDEX")
		}
		if s.template {
			name += "@" + instance
		}
		switch match[1] {
		case '%':
			return "%"
		case 'i', 'I':
			return instance
		case 'p', 'P':
			return s.prefix
		case 'n':
			return name + ".service"
		case 'N':
			return name
		case 'H', 'l':
			s.report.Changed(at, "%s becomes the node's name, which is its short host name", match)
			return variable("DROVER_NODE")
		case 't':
			return "/run"
		case 'm':
			s.prelude(`MACHINE_ID=$(cat /etc/machine-id)`)
			return variable("MACHINE_ID")
		case 'u':
			return variable("USER")
		case 'h':
			return variable("HOME")
		}
		s.report.Unsupported(at, "drover has nothing like %s", match)
		return match
	})
}

var reference = regexp.MustCompile(`\$\$|\$\{[A-Za-z_]\w*\}`)
var wholeWord = regexp.MustCompile(`^\$[A-Za-z_]\w*$`)

// expand replaces variables as systemd does: ${NAME} anywhere, and $NAME as a word
// of its own. It leaves those whose values a file may set to the replica's start.
func (s *service) expand(words []string, at source.Pos) (expanded []string) {
	size := 0
	value := func(name string) (string, bool) {
		text, set := s.env[name]
		size += len(text)
		if size > source.MaxLineSize {
			s.report.Unsupported(at, "with its variables replaced, the line passes the limit of %d KiB", source.MaxLineSize>>10)
			s.refused = true
			return "", true
		}
		if len(s.envFiles) == 0 && !set && !slices.Contains([]string{"HOME", "USER", "PATH"}, name) {
			return "", true
		}
		return text, len(s.envFiles) == 0 && set
	}
	for _, word := range words {
		if !wholeWord.MatchString(word) {
			expanded = append(expanded, reference.ReplaceAllStringFunc(s.specifiers(word, at), func(match string) string {
				if match == "$$" {
					return "$"
				}
				name := match[2 : len(match)-1]
				if text, known := value(name); known {
					return text
				}
				return variable(name)
			}))
		} else if text, known := value(word[1:]); !known {
			expanded = append(expanded, variable(splitAtRun+word[1:]))
		} else if parts, err := split(text); err == nil && !slices.Contains(parts, separator) {
			expanded = append(expanded, parts...)
		} else {
			expanded = append(expanded, strings.Fields(text)...)
		}
	}
	return expanded
}

var droversOwn = regexp.MustCompile(`\$\{\w+\}`)

// literal keeps drover from filling in what looks like a variable of its own.
func literal(text string) string { return droversOwn.ReplaceAllString(text, "$$$0") }

// plainWord writes a word for drover.yaml, if drover can fill in all its variables.
func plainWord(word string) (text string, ok bool) {
	for i, part := range strings.Split(word, "\x00") {
		name, own := strings.CutPrefix(part, "DROVER_")
		switch {
		case i%2 == 0:
			text += literal(part)
		case !own || strings.HasSuffix(text, "$"):
			return "", false
		default:
			text += "${" + name + "}"
		}
	}
	return text, true
}

func plainWords(words []string) (texts []string, ok bool) {
	for _, word := range words {
		text, ok := plainWord(word)
		if !ok {
			return nil, false
		}
		texts = append(texts, text)
	}
	return texts, true
}

// shellWords writes words for the shell, which fills in their variables.
func shellWords(words ...string) string {
	texts := make([]string, len(words))
	for n, word := range words {
		for i, part := range strings.Split(word, "\x00") {
			switch name, splits := strings.CutPrefix(part, splitAtRun); {
			case i%2 == 1 && splits:
				texts[n] += "$" + name
			case i%2 == 1:
				texts[n] += fmt.Sprintf(`"$%s"`, name)
			case part != "" || word == "":
				texts[n] += shell.Quote(part)
			}
		}
	}
	return strings.Join(texts, " ")
}
