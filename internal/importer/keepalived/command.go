package keepalived

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/shell"
)

func runsCommand(keyword string) bool {
	return keyword == "script" || keyword == "misc_path" || strings.HasPrefix(keyword, "notify") ||
		strings.HasPrefix(keyword, "quorum_") || strings.HasSuffix(keyword, "_script")
}

var backslashed = regexp.MustCompile(`^\\([0-7]{1,3}|x[0-9A-Fa-f]{1,2}|c.|.)`)

// unquote splits text into words by keepalived's rules for quotes and escapes.
func unquote(text string) (words []string) {
	var (
		word   []byte
		inWord bool
		quote  byte
	)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && text[i+1] != '\n':
			code := backslashed.FindStringSubmatch(text[i:])[1]
			word, inWord, i = append(word, unescape(code)...), true, i+len(code)
		case quote == 0 && (c == '"' || c == '\''):
			quote, inWord = c, true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0 || c != ' ' && c != '\t':
			word, inWord = append(word, c), true
		case inWord:
			words, word, inWord = append(words, string(word)), nil, false
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words
}

func unescape(code string) string {
	if n, err := strconv.ParseUint(code, 8, 8); err == nil {
		return string([]byte{byte(n)})
	}
	if n, err := strconv.ParseUint(code[1:], 16, 8); err == nil && code[0] == 'x' {
		return string([]byte{byte(n)})
	}
	if len(code) == 2 && code[0] == 'c' {
		return string([]byte{code[1] & 0x1f})
	}
	if i := strings.Index("abEfnrtv", code); i >= 0 {
		return "\a\b\x1b\f\n\r\t\v"[i : i+1]
	}
	return code
}

// command is a script as keepalived runs it.
type command struct {
	text string   // the program and its arguments, as written
	user []string // with the group if given; empty: root
}

var userName = regexp.MustCompile(`^[A-Za-z_][\w.-]*\$?$`)

// command reads "KEYWORD SCRIPT [USER [GROUP]]".
func (n *node) command(s *statement) (command, bool) {
	words := unquote(s.raw)
	if len(words) < 2 || len(unquote(words[1])) == 0 {
		s.unsupported("the script is missing")
		return command{}, false
	}
	s.converted()
	n.loader.Find(s.at.File, unquote(words[1])[0]) // the user may name it beside the config
	c, rest := command{words[1], n.user}, words[2:]
	switch {
	case len(rest) == 0:
	case s.keyword() == "script" || s.keyword() == "misc_path":
		s.changed("the words after %s are dropped, as keepalived drops them; quote the whole command if they are arguments", escape.Quote(c.text))
	case len(rest) > 2 || slices.ContainsFunc(rest, func(word string) bool { return !userName.MatchString(word) }):
		s.changed("keepalived expects a user and a group after the script, and these words are neither; only %s is run", escape.Quote(c.text))
	default:
		c.user = rest
	}
	if c.needsShell() {
		s.changed("it uses shell syntax, so it runs in a shell")
	}
	return c, true
}

var (
	quoted      = regexp.MustCompile(`'[^']*'|"[^"]*"|\\.`)
	shellSyntax = regexp.MustCompile("(^|\\s)(\\d?[<>]|[|&;(])|[|;`]|&&|\\$[({?]|^\\s*(!|\\[\\[|exit\\b)")
)

func (c command) needsShell() bool {
	return shellSyntax.MatchString(quoted.ReplaceAllString(c.text, "q"))
}

// argv is the command for drover. Words that are added to it reach the script.
func (c command) argv(takesArguments bool) []string {
	argv := unquote(c.text)
	if c.needsShell() {
		argv = shell.Script(c.text)
		if takesArguments {
			argv = append(shell.Script(c.text+` "$@"`), "notify")
		}
		if strings.Contains(c.text, "/dev/tcp/") || strings.Contains(c.text, "/dev/udp/") || strings.Contains(c.text, "[[") || strings.Contains(c.text, "&>") {
			argv[0] = "/bin/bash"
		}
	}
	return c.asUser(argv)
}

func (c command) asUser(argv []string) []string {
	if !slices.ContainsFunc(c.user, func(name string) bool { return name != "root" }) {
		return argv
	}
	as := []string{"runuser", "-u", c.user[0]}
	if len(c.user) > 1 {
		as = append(as, "-g", c.user[1])
	}
	return slices.Concat(as, []string{"--"}, argv)
}

// inTurn is one command that runs several, with a shell's operator between them.
func inTurn(commands [][]string, operator string) []string {
	if len(commands) < 2 {
		return slices.Concat(commands...)
	}
	lines := make([]string, len(commands))
	for i, argv := range commands {
		lines[i] = shell.Join(argv)
		if i < len(commands)-1 {
			lines[i] += operator
		}
	}
	return shell.Script(lines...)
}
