package fleet

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/shell"
	"drover/internal/importer/source"
)

// program is what [Unit] and [Service] say about running it.
type program struct {
	description string
	env         map[string]string
	envOrder    []string
	envFiles    []setting
	execs       map[string][]setting // by key
	preludes    []string             // lines of shell that set variables
	restart     *setting
	user, group string
	dir         string
	stopTimeout *draft.Node
	resources   *draft.Node
}

// step is one command of an Exec line.
type step struct {
	at      source.Pos
	words   []string
	mayFail bool
}

func (s *service) readUnit(set setting) bool {
	if set.key != "Description" {
		return false
	}
	s.description = set.value
	s.report.Converted(set.at)
	return true
}

func (s *service) readService(set setting) bool {
	switch set.key {
	case "ExecStartPre", "ExecStart", "ExecStartPost", "ExecStop", "ExecStopPost":
		if s.execs == nil {
			s.execs = map[string][]setting{}
		}
		s.execs[set.key] = append(s.execs[set.key], set)
		if set.value == "" { // which empties the list
			s.execs[set.key] = nil
		}
	case "Environment":
		s.readEnvironment(set)
	case "EnvironmentFile":
		s.envFiles = append(s.envFiles, set)
	case "User":
		s.user = set.value
	case "Group":
		s.group = set.value
	case "WorkingDirectory":
		s.dir = s.specifiers(strings.TrimPrefix(set.value, "-"), set.at)
	case "Restart":
		s.restart = &set
	case "Type":
		if set.value == "oneshot" || set.value == "forking" {
			s.report.Unsupported(set.at, "a replica must stay in the foreground, so the service is left out")
			s.refused = true
		}
	case "RemainAfterExit", "PermissionsStartOnly":
		if truthy(set.value) {
			s.report.Unsupported(set.at, "drover has nothing like it, so the service is left out")
			s.refused = true
		}
	case "TimeoutStopSec", "TimeoutSec":
		s.readStopTimeout(set)
	case "MemoryLimit", "MemoryMax", "CPUQuota":
		return s.readResource(set)
	default:
		return false
	}
	s.report.Converted(set.at)
	return true
}

func (s *service) readEnvironment(set setting) {
	words, err := split(set.value)
	if err != nil {
		s.report.Unsupported(set.at, "%v", err)
	}
	if s.env == nil || set.value == "" {
		s.env, s.envOrder = map[string]string{}, nil
	}
	for _, word := range words {
		name, value, ok := strings.Cut(word, "=")
		if !ok || !wholeWord.MatchString("$"+name) {
			s.report.Changed(set.at, "a word that is not NAME=VALUE is dropped, as systemd drops it")
			continue
		}
		if _, known := s.env[name]; !known {
			s.envOrder = append(s.envOrder, name)
		}
		s.env[name] = s.specifiers(value, set.at)
	}
}

func (s *service) readStopTimeout(set setting) {
	text := strings.NewReplacer(" ", "", "minutes", "m", "min", "m", "seconds", "s", "sec", "s").Replace(set.value)
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil && text != "infinity" {
		s.report.Unsupported(set.at, "expected a time, not %s", escape.Quote(set.value))
		return
	}
	if d <= 0 || d > time.Hour {
		d = time.Hour
		s.report.Changed(set.at, "it becomes an hour, which is drover's limit")
	}
	s.stopTimeout = draft.Duration(d)
}

var amount = regexp.MustCompile(`^(\d{1,9})([MG%])$`)

func (s *service) readResource(set setting) bool {
	m := amount.FindStringSubmatch(set.value)
	if m == nil || (m[2] == "%") != (set.key == "CPUQuota") {
		return false
	}
	s.resources = cmp.Or(s.resources, draft.Map())
	if m[2] == "%" {
		percent, _ := strconv.Atoi(m[1]) // it has matched
		s.resources.Set("cpu", draft.Text(strconv.Itoa(percent*10)+"m").From(set.at))
	} else {
		s.resources.Set("memory", draft.Text(m[1]+m[2]+"iB").From(set.at))
	}
	s.report.Changed(set.at, "drover also reserves this much when it places replicas")
	return true
}

func (s *service) prelude(line string) {
	if !slices.Contains(s.preludes, line) {
		s.preludes = append(s.preludes, line)
	}
}

// steps reads the commands of one key.
func (s *service) steps(key string) (steps []step) {
	for _, set := range s.execs[key] {
		words, err := split(set.value)
		if err != nil {
			s.report.Unsupported(set.at, "%v, so the service is left out", err)
			s.refused = true
		}
		for len(words) > 0 {
			end := slices.Index(append(slices.Clip(words), separator), separator)
			if end > 0 {
				program := strings.TrimLeft(words[0], "-@+!:")
				flags := strings.TrimSuffix(words[0], program)
				if strings.Trim(flags, "-") != "" {
					s.report.Unsupported(set.at, "drover has nothing like the prefix %s, so the service is left out", flags)
					s.refused = true
				}
				if expanded := s.expand(slices.Concat([]string{program}, words[1:end]), set.at); len(expanded) > 0 {
					steps = append(steps, step{set.at, expanded, flags != ""})
				}
			}
			words = words[min(end+1, len(words)):]
		}
	}
	return steps
}

// commands are a unit's steps by when they run.
type commands struct {
	pre        []step
	main       step
	post, stop []step
	stopped    []step
}

func (s *service) programKeys() *draft.Node {
	starts := s.steps("ExecStart")
	if len(starts) != 1 && !s.refused {
		s.report.Unsupported(source.Pos{File: s.file}, "a service needs one ExecStart, and this has %d, so it is left out", len(starts))
		s.refused = true
	}
	if s.refused {
		return nil
	}
	c := commands{s.steps("ExecStartPre"), starts[0], s.steps("ExecStartPost"), s.steps("ExecStop"), s.steps("ExecStopPost")}
	if s.restart == nil || s.restart.value != "always" {
		at := c.main.at
		if s.restart != nil {
			at = s.restart.at
		}
		s.report.Changed(at, "drover starts the command again whenever it ends, as with Restart=always")
	}
	if detached(c.main.words) {
		s.report.Unsupported(c.main.at, "a replica must stay in the foreground, so the service is left out; drop -d")
		s.refused = true
	}
	keys := s.container(c)
	if keys == nil {
		keys = s.process(c)
	}
	return keys.Set("resources", cmp.Or(keys.Get("resources"), s.resources)).Set("stop_timeout", cmp.Or(keys.Get("stop_timeout"), s.stopTimeout))
}

func (s *service) process(c commands) *draft.Node {
	env := draft.Map()
	for _, name := range s.envOrder {
		if text, ok := plainWord(s.env[name]); ok {
			env.Set(name, draft.Text(text))
		} else {
			s.prelude("export " + name + "=" + shellWords(s.env[name]))
		}
	}
	dir, ok := plainWord(cmp.Or(s.dir, "/"))
	if s.dir == "~" {
		s.dir, ok = variable("HOME"), false
	}
	if !ok {
		dir = "/"
		s.prelude("cd " + shellWords(s.dir))
	}
	argv, plain := plainWords(c.main.words)
	if !plain || len(c.pre)+len(c.post)+len(c.stop)+len(c.stopped)+len(s.envFiles)+len(s.preludes) > 0 {
		argv = s.script(c)
		argv[2] = literal(argv[2])
	}
	keys := draft.Map().Set("command", draft.Texts(argv...).From(c.main.at)).Set("dir", draft.Text(dir)).Set("env", env)
	// A unit with no User is root's, and a service with no user is not.
	return keys.Set("user", draft.Text(strings.TrimSuffix(cmp.Or(s.user, "root")+":"+s.group, ":")))
}

// script does in a shell what systemd does around the main command.
func (s *service) script(c commands) []string {
	var lines []string
	for _, set := range s.envFiles {
		s.report.Changed(set.at, "a shell reads the file on the node, so a value with spaces or $ needs quotes")
		name, optional := strings.CutPrefix(set.value, "-")
		file := shellWords(s.specifiers(name, set.at))
		line := "set -a; . " + file + "; set +a"
		if optional {
			lines = append(lines, "if [ -r "+file+" ]; then "+line+"; fi")
		} else {
			lines = append(lines, line)
		}
	}
	lines = slices.Concat([]string{"set -f"}, s.preludes, lines) // systemd expands no globs
	run := func(indent string, steps []step) {
		for _, step := range steps {
			line := indent + shellWords(step.words...)
			if !step.mayFail && indent == "" {
				line += " || exit"
			}
			lines = append(lines, line)
		}
	}
	run("", c.pre)
	if len(c.post)+len(c.stop)+len(c.stopped) == 0 {
		return shell.Script(append(lines, "exec "+shellWords(c.main.words...))...)
	}
	lines = append(lines, "finish() {", "  status=$?; trap '' TERM")
	run("  ", c.stop)
	lines = append(lines, `  kill "$MAINPID" 2>/dev/null; wait "$MAINPID"`)
	run("  ", c.stopped)
	lines = append(lines, `  exit "$status"`, "}", shellWords(c.main.words...)+" &", "export MAINPID=$!; trap finish EXIT; trap exit TERM")
	run("", c.post)
	return shell.Script(append(lines, `wait "$MAINPID"`)...)
}
