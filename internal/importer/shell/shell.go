// Package shell writes words as a POSIX shell reads them, for the imported
// commands that one list of words cannot express.
package shell

import (
	"regexp"
	"strings"

	"drover/internal/phrase"
)

var plain = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+=:,./-]*$`)

// Quote makes text one word that the shell takes literally.
func Quote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Join makes a command of words.
func Join(words []string) string {
	quoted := phrase.Each(words, Quote)
	if len(words) > 0 && quoted[0] == words[0] && strings.Contains(words[0], "=") {
		quoted[0] = "'" + words[0] + "'" // or it would be an assignment
	}
	return strings.Join(quoted, " ")
}

// Script is the command that runs lines of shell.
func Script(lines ...string) []string {
	if len(lines) == 1 {
		return []string{"/bin/sh", "-c", lines[0]}
	}
	return []string{"/bin/sh", "-c", strings.Join(lines, "\n") + "\n"}
}
