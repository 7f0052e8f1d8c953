package keepalived

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

const (
	maxIDs        = 32 // hosts that the conditional lines of one file name
	maxExpansions = 64 // of parameters in one line
	maxWork       = 8 * source.MaxTotalSize
)

// line is a line with no comment, parameter or condition left in it.
type line struct {
	at   source.Pos
	text string
}

// expander is keepalived's preprocessor, for the host with one config ID.
type expander struct {
	imp        *draft.Import
	id         string
	ids        []string // all that conditions have named
	parameters map[string]string
	steps      int
	work       int // bytes
	lines      []line
	verdicts   []report.Entry // of the lines that it has consumed
}

func (x *expander) file(f *source.File) error {
	for i := 0; i < len(f.Lines); i++ {
		at, text := f.Pos(i), uncomment(f.Lines[i])
		if definition.MatchString(condition.ReplaceAllString(text, "")) {
			var parts []string
			for ; strings.HasSuffix(text, `\`) && i+1 < len(f.Lines); i++ {
				parts, text = append(parts, strings.TrimSpace(strings.TrimSuffix(text, `\`))), uncomment(f.Lines[i+1])
			}
			text = strings.Join(append(parts, text), "\n")
		}
		if err := x.line(f, at, text, 0); err != nil {
			return err
		}
	}
	return nil
}

// uncomment cuts at # or !, which only double quotes protect.
func uncomment(text string) string {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '#' || c == '!'):
			return strings.TrimSpace(text[:i])
		}
	}
	return strings.TrimSpace(text)
}

var (
	condition  = regexp.MustCompile(`^@(\^?)(\S+)\s*`)
	definition = regexp.MustCompile(`(?s)^\$([A-Za-z_]\w*)[ \t]*=[ \t]*(.*)$`)
	parameter  = regexp.MustCompile(`\$\{([A-Za-z_]\w*)\}|\$([A-Za-z_]\w*)([ \t,)]|$)`)
	loop       = regexp.MustCompile(`^~(SEQx?|LST)\s*\(([^)]*)\)\s*`)
	include    = regexp.MustCompile(`^include[rmwba]?\s+"?([^"]+)"?$`)
)

func (x *expander) line(f *source.File, at source.Pos, text string, depth int) error {
	for range maxExpansions {
		x.steps++
		x.work += len(text)
		switch text = strings.TrimSpace(text); {
		case x.steps > 4*source.MaxStatements || len(x.lines) > source.MaxStatements || x.work > maxWork:
			return at.Errorf("the file passes the limit of %d statements, with its includes and parameters written out", source.MaxStatements)
		case depth > source.MaxNesting:
			return at.Errorf("parameters and loops are nested deeper than the limit of %d", source.MaxNesting)
		case len(text) > source.MaxLineSize:
			return at.Errorf("with its parameters replaced, the line passes the limit of %d KiB", source.MaxLineSize>>10)
		case text == "":
			return nil
		}
		if m := condition.FindStringSubmatch(text); m != nil {
			if !slices.Contains(x.ids, m[2]) {
				if x.ids = append(x.ids, m[2]); len(x.ids) > maxIDs {
					return at.Errorf("conditions name more hosts than the limit of %d", maxIDs)
				}
			}
			if (m[2] == x.id) == (m[1] == "^") {
				return nil
			}
			text = text[len(m[0]):]
			continue
		}
		if m := definition.FindStringSubmatch(text); m != nil {
			x.parameters[m[1]] = m[2]
			x.verdicts = append(x.verdicts, report.Entry{Pos: at, Kind: report.Converted, Statement: "$" + m[1]})
			return nil
		}
		if m := loop.FindStringSubmatch(text); m != nil {
			return x.loop(f, at, m[1], m[2], text[len(m[0]):], depth)
		}
		replaced, changed := x.replace(text, f)
		if strings.Contains(replaced, "\n") {
			for part := range strings.SplitSeq(replaced, "\n") {
				if err := x.line(f, at, part, depth+1); err != nil {
					return err
				}
			}
			return nil
		}
		text = replaced
		if changed {
			continue
		}
		if m := include.FindStringSubmatch(text); m != nil {
			return x.include(f, at, m[1])
		}
		x.lines = append(x.lines, line{at, text})
		return nil
	}
	return at.Errorf("parameters are replaced more than %d times in a row; does one contain itself?", maxExpansions)
}

// replace puts in the values of parameters. One with no value stays as it is.
func (x *expander) replace(text string, f *source.File) (result string, changed bool) {
	size := len(text)
	result = parameter.ReplaceAllStringFunc(text, func(match string) string {
		m := parameter.FindStringSubmatch(match)
		value, known := x.parameters[m[1]+m[2]]
		if m[1]+m[2] == "_PWD" && !known {
			value, known = filepath.Dir(source.Abs(f.Path)), true
		}
		if !known || size > source.MaxLineSize {
			return match
		}
		changed, size = true, size+len(value)
		return value + m[3]
	})
	return result, changed
}

// loop repeats the rest of a line for ~SEQ, ~SEQx or ~LST.
func (x *expander) loop(f *source.File, at source.Pos, kind, arguments, rest string, depth int) error {
	arguments, _ = x.replace(arguments, f)
	var rows [][]string // the names of the variables, then their values in each round
	switch {
	case kind != "LST":
		if rows = sequence(fields(arguments), kind == "SEQx"); rows == nil {
			return at.Errorf("expected ~%s(VARIABLE, START, STEP, END) with at most %d rounds", kind, source.MaxStatements)
		}
	case strings.Contains(arguments, "{"):
		for _, m := range braces.FindAllStringSubmatch(arguments, -1) {
			rows = append(rows, fields(m[1]))
		}
	default:
		for _, value := range fields(arguments) {
			rows = append(rows, []string{value})
		}
	}
	for _, row := range rows[min(1, len(rows)):] {
		if len(row) != len(rows[0]) {
			return at.Errorf("~LST has %d variables, but a round with %d values", len(rows[0]), len(row))
		}
		for i, name := range rows[0] {
			x.parameters[name] = row[i]
		}
		if err := x.line(f, at, rest, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var braces = regexp.MustCompile(`\{([^{}]*)\}`)

func fields(list string) []string {
	parts := strings.Split(list, ",")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	return parts
}

func sequence(arguments []string, hex bool) [][]string {
	var n []int64
	for _, text := range arguments[1:] {
		value, err := strconv.ParseInt(text, 0, 32)
		if err != nil {
			return nil
		}
		n = append(n, value)
	}
	sign := func(v int64) int64 { return max(-1, min(v, 1)) | 1 }
	if len(n) == 1 {
		n = []int64{sign(n[0]), n[0]}
	}
	if len(n) == 2 {
		n = []int64{n[0], sign(n[1] - n[0]), n[1]}
	}
	if len(n) != 3 || n[1] == 0 || (n[2]-n[0])/n[1] > source.MaxStatements {
		return nil
	}
	rows, base := [][]string{arguments[:1]}, 10
	if hex {
		base = 16
	}
	for v := n[0]; (n[2]-v)*sign(n[1]) >= 0; v += n[1] {
		rows = append(rows, []string{strconv.FormatInt(v, base)})
	}
	return rows
}

func (x *expander) include(parent *source.File, at source.Pos, pattern string) error {
	var paths []string
	for _, one := range alternatives(pattern) {
		paths = append(paths, x.imp.Loader.Glob(parent.Path, one)...)
	}
	verdict := report.Entry{Pos: at, Kind: report.Converted, Statement: "include"}
	switch {
	case len(paths) > 0:
	case strings.ContainsAny(pattern, "*?["):
		verdict.Kind, verdict.Message = report.ToDo, "no file matches "+escape.Quote(pattern)+"; if some do on the nodes, copy them beside this file"
	default:
		verdict.Kind, verdict.Message = report.Unsupported, escape.Quote(pattern)+" is missing; copy it beside this file"
	}
	x.verdicts = append(x.verdicts, verdict)
	for _, path := range paths {
		f, err := x.imp.Loader.Include(parent, at, path)
		if err == nil {
			err = x.file(f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// alternatives writes out the {a,b} of a pattern, up to a bound.
func alternatives(pattern string) []string {
	const most = 64
	var done []string
	for queue, rounds := []string{pattern}, 0; len(queue) > 0; queue, rounds = queue[1:], rounds+1 {
		m := braces.FindStringSubmatchIndex(queue[0])
		if m == nil || rounds+len(queue) > most {
			if !slices.Contains(done, queue[0]) {
				done = append(done, queue[0])
			}
			continue
		}
		for _, choice := range strings.SplitN(queue[0][m[2]:m[3]], ",", most) {
			queue = append(queue, queue[0][:m[0]]+choice+queue[0][m[1]:])
		}
	}
	return done
}
