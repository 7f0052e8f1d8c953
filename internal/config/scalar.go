package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
)

func (v value) integer(fallback, low, high int) int {
	v.sighted(func(s *sightings) { s.typed, s.integer, s.low, s.high = true, true, low, high })
	want := fmt.Sprintf("a whole number from %d to %d", low, high)
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(text)
	switch {
	case err != nil || n < low || n > high:
		v.mismatch(want)
	case len(text) > 1 && text[0] == '0':
		v.errorf("%s could be decimal or octal; leave out the leading zero", escape.Quote(text))
	default:
		return n
	}
	return fallback
}

// port returns 0 if there is none.
func (v value) port() uint16 { return uint16(v.integer(0, 1, 65535)) }

func (v value) boolean(fallback bool) bool {
	v.sighted(func(s *sightings) { s.typed, s.boolean = true, true })
	const want = "true or false"
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	v.mismatch(want)
	return fallback
}

// isWord reports whether v is this word, in any letter case.
func (v value) isWord(word string) bool {
	v.sighted(func(s *sightings) { s.words = append(s.words, word) })
	return v.is(scalarNode) && strings.EqualFold(strings.TrimSpace(v.node.text), word)
}

// choice reads one of some words, of which the first is the default.
func choice[T ~string](v value, choices ...T) T {
	v.sighted(func(s *sightings) { s.typed = true })
	words := make([]string, len(choices))
	for i, c := range choices {
		if words[i] = string(c); v.isWord(words[i]) {
			return c
		}
	}
	if text, ok := v.scalar(oneOf(words)); ok {
		v.errorf("expected %s, not %s%s", oneOf(words), escape.Quote(text), didYouMean(text, words))
	}
	return choices[0]
}

const day = 24 * time.Hour

func (v value) duration(fallback, low, high time.Duration) time.Duration {
	v.sighted(func(s *sightings) { s.typed, s.duration = true, true })
	want := fmt.Sprintf("a duration from %s to %s", formatDuration(low), formatDuration(high))
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	d, ok := ParseDuration(text)
	switch {
	case ok && d >= low && d <= high:
		return d
	case !ok && strings.Trim(text, "0123456789.") == "":
		v.errorf("%s needs a unit, as in %s or %s", escape.Quote(text), escape.Quote(text+"s"), escape.Quote(text+"ms"))
	case !ok:
		v.mismatch("a duration such as 500ms, 5s or 1m30s")
	default:
		v.mismatch(want)
	}
	return fallback
}

var durationPart = regexp.MustCompile(`^([0-9]*\.?[0-9]+)[\s\p{Zs}]*([a-zµμ]+)[\s\p{Zs}]*`)

// ParseDuration reads Go's durations, and also days, spaces and units in full.
func ParseDuration(text string) (total time.Duration, ok bool) {
	const longest = 10_000 * day // keeps the sums from overflowing
	if text == "0" {
		return 0, true
	}
	for rest := strings.ToLower(text); rest != ""; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, false
		}
		rest = rest[len(part[0]):]
		unit, times := part[2], time.Duration(1)
		switch strings.TrimSuffix(unit, "s") {
		case "msec", "millisecond":
			unit = "ms"
		case "sec", "second":
			unit = "s"
		case "min", "minute":
			unit = "m"
		case "hr", "hour":
			unit = "h"
		case "d", "day":
			unit, times = "h", 24
		}
		d, err := time.ParseDuration(part[1] + unit)
		if err != nil || d > longest/times {
			return 0, false
		}
		total = min(total+d*times, longest)
	}
	return total, true
}

func formatDuration(d time.Duration) string {
	switch {
	case d == 0:
		return "0s"
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return d.String()
}

const nameRule = "up to 63 letters, digits, '-', '_' and '.', starting with a letter or digit"

func isNameRune(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("-_.", r)
}

func isName(s string) bool {
	return s != "" && len(s) <= maxNameSize && !strings.ContainsAny(s[:1], "-_.") &&
		!strings.ContainsFunc(s, func(r rune) bool { return !isNameRune(r) })
}

func (v value) name() string {
	if text := v.text("a name of "+nameRule, isName); isName(text) {
		return text
	}
	return ""
}

// keyName returns v's key, which names an address, a balancer or the like.
func (v value) keyName() string {
	if _, isIP := parseIP(v.key); isIP {
		v.errorf("an IP address cannot be a name; choose a word, such as api")
	} else if !isName(v.key) {
		v.errorf("a name has %s", nameRule)
	}
	return v.key
}

// command reads a program and its arguments.
func (v value) command() []string {
	if v.is(scalarNode) && len(strings.Fields(v.node.text)) > 1 {
		v.errorf(`a command is a list, such as [/bin/program, argument], and runs without a shell; for a shell write [sh, -c, "..."]`)
		return nil
	}
	var argv []string
	for i, item := range v.atLeastOne("word, the program") {
		switch {
		case !item.is(scalarNode):
			item.mismatch("text, in quotes if need be")
		case strings.ContainsRune(item.node.text, 0):
			item.errorf("a command cannot have a NUL character")
		case i == 0:
			program, _ := item.scalar("a program")
			if strings.Contains(program, " ") {
				item.warnf("%s is taken as one program's name; separate arguments with commas", escape.Quote(program))
			}
			if strings.Contains(program, "/") {
				program = v.d.resolve(program)
			}
			argv = append(argv, program)
		default:
			argv = append(argv, item.node.text)
		}
	}
	return argv
}
