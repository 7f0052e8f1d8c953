package demo

import (
	"fmt"
	"io"
	"strings"
)

const indent = "   "

// The parameters of ANSI's "select graphic rendition".
const (
	bold  = "1"
	faint = "2"
	red   = "1;31"
	green = "32"
)

// The marks of the timeline differ in shape, not in colour alone.
const (
	answered = "▇"
	silent   = "·"
)

// A screen only ever appends, so the demo reads the same in a terminal and a log.
type screen struct {
	out    io.Writer
	colour bool
	steps  int
}

func (s *screen) print(text string) { _, _ = io.WriteString(s.out, text) }

func (s *screen) styled(style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s *screen) strong(text string) string { return s.styled(bold, text) }

func (s *screen) title(text string) { s.print(text + "\n") }

func (s *screen) paragraph(text string) { s.print("\n" + text + "\n") }

func (s *screen) step(format string, args ...any) {
	s.steps++
	s.print("\n" + s.strong(fmt.Sprintf("%d. %s", s.steps, fmt.Sprintf(format, args...))) + "\n\n")
}

func (s *screen) quote(text string) {
	for line := range strings.Lines(text) {
		s.print(indent + s.styled(faint, "│ ") + line)
	}
}

func (s *screen) result(format string, args ...any) {
	s.print("\n" + indent + s.styled(green, "✓ ") + fmt.Sprintf(format, args...) + "\n")
}

func (s *screen) note(format string, args ...any) {
	s.print(indent + "  " + fmt.Sprintf(format, args...) + "\n")
}

func (s *screen) legend() {
	s.print(indent + s.styled(faint, fmt.Sprintf("A row is a second, a mark %s:  %s answers came  %s none came", milliseconds(cell), answered, silent)) + "\n")
}

func (s *screen) mark(ok bool) {
	if ok {
		s.print(s.styled(green, answered))
	} else {
		s.print(s.styled(red, silent))
	}
}
