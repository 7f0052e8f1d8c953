package zonefile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
)

var (
	generateRange = regexp.MustCompile(`^(\d{1,9})-(\d{1,9})(?:/([1-9]\d{0,8}))?$`)
	// generateMark matches an escape, $$, or the counter with any modifier.
	generateMark = regexp.MustCompile(`\\.|\$\$|\$(?:\{[^}]*\}?)?`)
	modifier     = regexp.MustCompile(`^\$(?:\{([-+]?\d{1,9})(?:,(\d{1,2})(?:,([doxXnN]))?)?\})?$`)
)

// generate reads BIND's $GENERATE START-STOP[/STEP] OWNER [TTL] [CLASS] TYPE DATA.
func (r *reader) generate(args []string, at Place) error {
	if len(args) < 4 {
		return errors.New("expected $GENERATE START-STOP NAME TYPE DATA")
	}
	bounds := generateRange.FindStringSubmatch(args[0])
	if bounds == nil || number(bounds[1]) > number(bounds[2]) {
		return fmt.Errorf("expected a rising range such as 1-20 or 0-30/2, not %s", escape.Quote(args[0]))
	}
	// Data of several words is written in quotes.
	template := strings.Join(append(slices.Clone(args[1:len(args)-1]), unquote(args[len(args)-1])), " ")
	for n := number(bounds[1]); n <= number(bounds[2]) && !r.givenUp(); n += max(number(bounds[3]), 1) {
		line, err := expand(template, n)
		if err != nil || !r.charge(len(template)+len(line), at) {
			return err
		}
		var s scanner
		if _, err := s.split(line, 0); err != nil {
			return err
		}
		owner, err := Name(s.words[0], r.origin)
		if err == nil {
			err = r.record(owner, s.words[1:], at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// number reads digits that a pattern has matched, or nothing as 0.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func expand(template string, n int) (line string, err error) {
	line = generateMark.ReplaceAllStringFunc(template, func(mark string) string {
		switch {
		case mark == "$":
			return strconv.Itoa(n)
		case mark == "$$":
			return "$"
		case mark[0] == '\\':
			return mark
		}
		m := modifier.FindStringSubmatch(mark)
		if m == nil || n+number(m[1]) < 0 {
			err = fmt.Errorf("expected ${OFFSET,WIDTH,BASE}, with a result from 0 and a base of d, o, x, X, n or N, not %s", escape.Quote(mark))
			return mark
		}
		return format(n+number(m[1]), number(m[2]), m[3])
	})
	return line, err
}

func format(n, width int, base string) string {
	switch base {
	case "":
		return fmt.Sprintf("%0*d", width, n)
	case "n":
		return nibbles(n, width)
	case "N":
		return strings.ToUpper(nibbles(n, width))
	}
	return fmt.Sprintf("%0*"+base, width, n)
}

// nibbles writes hex digits as labels, the lowest first. Dots count as width.
func nibbles(n, width int) string {
	var out []byte
	for {
		out = strconv.AppendInt(out, int64(n&15), 16)
		n >>= 4
		if n > 0 || len(out) < width {
			out = append(out, '.')
		}
		if n == 0 && len(out) >= width {
			return string(out)
		}
	}
}
