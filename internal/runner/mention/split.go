package mention

import "strings"

// command is a simple command of a shell, without its quotes.
type command struct {
	words   []string
	outputs []string // to which it is redirected
}

// split finds the simple commands of a script. It accepts any text.
func split(script string) (commands []command) {
	var (
		current    command
		word       strings.Builder
		quote      byte
		redirected bool
	)
	endWord := func() {
		switch {
		case word.Len() == 0:
			return
		case redirected:
			current.outputs = append(current.outputs, word.String())
		default:
			current.words = append(current.words, word.String())
		}
		redirected = false
		word.Reset()
	}
	script += "\n"
	for i := 0; i < len(script); i++ {
		switch c := script[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(script):
			i++
			word.WriteByte(script[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word.WriteByte(c)
		case c == '\'' || c == '"':
			quote = c
		case c == ' ' || c == '\t' || c == '<':
			endWord()
		case c == '>':
			endWord()
			redirected = true
		case strings.IndexByte(";&|()`\n", c) >= 0:
			endWord()
			commands = append(commands, current)
			current, redirected = command{}, false
		default:
			word.WriteByte(c)
		}
	}
	endWord() // after a quote that is never closed
	return append(commands, current)
}
