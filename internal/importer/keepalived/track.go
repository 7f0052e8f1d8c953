package keepalived

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"drover/internal/importer/draft"
	"drover/internal/importer/shell"
	"drover/internal/importer/source"
)

// trackerName is how the list of an instance refers to a script, process or file.
type trackerName struct{ list, name string }

func (n *node) addTracker(s *statement) {
	list := map[string]string{
		"vrrp_script": "track_script", "vrrp_track_process": "track_process", "track_file": "track_file", "vrrp_track_file": "track_file",
	}[s.keyword()]
	if list != "" {
		n.trackers[trackerName{list, s.arg(1)}] = s
	}
}

// tracker is a condition on a node's holding an address.
type tracker struct {
	argv              []string // empty if the self-check replaces it
	interval, timeout time.Duration
	rise, fall        int
	weight            int
	reverse           bool
	broken            bool // its definition is unsupported
	doubtful          bool // it may fail for good once drover has taken over
}

// tracking is what an instance or a sync group tracks.
type tracking struct {
	trackers   []tracker
	interfaces []string
	bonus      int // what they add to the priority of a healthy node
	from       *statement
}

// track reads a track_ block.
func (n *node) track(list *statement, into *tracking) {
	list.converted()
	into.from = cmp.Or(into.from, list)
	for _, entry := range list.block {
		definition := n.trackers[trackerName{list.keyword(), entry.keyword()}]
		var t tracker
		if definition != nil {
			t = n.define(definition)
		} else if list.keyword() != "track_interface" {
			entry.notNeeded("nothing has this name, so keepalived ignores it")
			continue
		}
		entry.converted()
		if word := entry.after("weight"); word != "" {
			t.weight = entry.number(word, -254, 254, 0)
		}
		t.reverse = slices.Contains(entry.words, "reverse") || t.reverse && !slices.Contains(entry.words, "noreverse")
		switch {
		case t.broken:
			continue
		case list.keyword() == "track_file" && (t.weight > 0 || t.reverse), t.reverse && len(t.argv) == 0:
			entry.unsupported("drover has no priority for this to adjust")
			continue
		case t.reverse:
			t.argv, t.weight = shell.Script("! "+shell.Join(t.argv)), -t.weight
		}
		if t.weight != 0 && definition == nil {
			entry.changed("drover has no weights: a node without a carrier here does not hold the address, even if no other can")
		} else if t.weight != 0 && len(t.argv) > 0 {
			entry.changed("drover has no weights: a node that fails this gives the address to any that passes")
		}
		into.bonus += max(t.weight, 0)
		if definition == nil {
			into.interfaces = append(into.interfaces, entry.keyword())
		} else if len(t.argv) > 0 {
			into.trackers = append(into.trackers, t)
		}
	}
}

// define reads a definition once, however many lists name it.
func (n *node) define(definition *statement) tracker {
	t, known := n.defined[definition]
	if known {
		return t
	}
	t = tracker{interval: time.Second, rise: 1, fall: 1}
	var ok bool
	switch definition.keyword() {
	case "vrrp_script":
		ok = n.readScript(definition, &t)
	case "vrrp_track_process":
		ok = readProcess(definition, &t)
	default:
		ok = readFile(definition, &t)
	}
	t.broken = !ok
	n.defined[definition] = t
	return t
}

func (t *tracker) readWeight(s *statement) {
	t.weight, t.reverse = s.number(s.arg(1), -254, 254, 0), s.arg(2) == "reverse"
}

const selfCheck = "it only tests whether HAProxy is alive, so drover's self-check of its own listeners replaces it; " +
	"if HAProxy is to stay, add it as the address's `check`"

func (n *node) readScript(definition *statement, t *tracker) bool {
	var (
		c      command
		script *statement
		user   []string
	)
	for _, s := range definition.block {
		switch s.keyword() {
		case "script":
			if read, ok := n.command(s); ok {
				c, script = read, s
			}
		case "interval":
			t.interval = s.seconds(t.interval)
		case "timeout":
			t.timeout = s.seconds(0)
		case "rise":
			t.rise = s.number(s.arg(1), 1, 100, 1)
		case "fall":
			t.fall = s.number(s.arg(1), 1, 100, 1)
		case "weight":
			t.readWeight(s)
		case "user":
			user = s.words[1:]
			s.converted()
		}
	}
	definition.converted()
	if script == nil {
		definition.unsupported("it has no script")
		return false
	}
	if user != nil {
		c.user = user
	}
	text := n.scriptText(c, definition.at.File)
	if onlyTestsHAProxy(text) {
		script.verdicts = nil
		script.changed(selfCheck)
		return true
	}
	if t.doubtful = aboutReplaced.MatchString(c.text + "\n" + remarks.ReplaceAllString(text, " ")); t.doubtful {
		script.toDo("this script seems to depend on a program that drover replaces, so the address stays up if it fails everywhere; " +
			"see that it still makes sense")
	}
	t.argv = c.argv(false)
	return true
}

var aboutReplaced = regexp.MustCompile(`(?i)haproxy|(\b|_)(named|bind9)\b|(stop|kill|killall|pkill)\s+keepalived|keepalived(\.service)?\s+stop`)

// scriptText is the content of a command's shell script if that is at hand, and
// else the command.
func (n *node) scriptText(c command, from string) string {
	const room = 16 << 10
	argv := unquote(c.text)
	if len(argv) == 2 && slices.Contains([]string{"sh", "bash"}, path.Base(argv[0])) {
		argv = argv[1:]
	}
	if found, ok := n.loader.Find(from, argv[0]); ok && len(argv) == 1 {
		if data, err := n.loader.Read(found, room); err == nil {
			if f, err := source.New(found, data); err == nil {
				return strings.Join(f.Lines, "\n")
			}
		}
	}
	return c.text
}

var (
	// remarks is what a script only says.
	remarks    = regexp.MustCompile(`(?m)(^|\s)#.*$|\b(echo|logger)[ \t]("[^"$\x60]*"|'[^']*'|[\w \t.:!-])*`)
	shellWords = regexp.MustCompile(`[\w./-]+`)
	assigned   = regexp.MustCompile(`\b(\w+)=`)
	haproxy    = regexp.MustCompile(`^(/[\w./-]*/)?haproxy(\.(service|pid|cfg))?$`)
	// aboutProcesses is all that a test for a process needs, with the usual attempt
	// to restart it and to stop keepalived if that fails.
	aboutProcesses = regexp.MustCompile(`^(-[\w-]*|\d+|/dev/null|/proc/?|(/[\w./-]*/)?(` +
		`killall|pkill|kill|pidof|pgrep|ps|aux|ax|grep|egrep|wc|cat|test|sh|bash|env|sudo|sleep|true|false|systemctl|service|` +
		`keepalived(\.service)?)|is-active|active|running|status|start|restart|stop|if|then|else|fi|exit)$`)
)

// onlyTestsHAProxy reports whether a command or script is about nothing but
// HAProxy's process.
func onlyTestsHAProxy(text string) bool {
	text = strings.ReplaceAll(remarks.ReplaceAllString(text, " "), "[h]aproxy", "haproxy")
	variables, mentioned := map[string]bool{}, false
	for _, m := range assigned.FindAllStringSubmatch(text, -1) {
		variables[m[1]] = true
	}
	for _, word := range shellWords.FindAllString(text, -1) {
		if haproxy.MatchString(word) {
			mentioned = true
		} else if !aboutProcesses.MatchString(word) && !variables[word] {
			return false
		}
	}
	return mentioned && len(strings.Fields(text)) > 1
}

func readProcess(definition *statement, t *tracker) bool {
	var (
		process     *statement
		full        bool
		least, most = 1, -1
	)
	for _, s := range definition.block {
		switch s.keyword() {
		case "process":
			process = s
		case "full_command", "param_match":
			full = true
			s.converted()
		case "quorum":
			least = s.number(s.arg(1), 0, 1<<16, 1)
		case "quorum_max":
			most = s.number(s.arg(1), 0, 1<<16, -1)
		case "weight":
			t.readWeight(s)
		case "delay", "terminate_delay", "fork_delay":
			t.fall = max(t.fall, min(int(s.seconds(0)/t.interval)+1, 100))
		}
	}
	definition.converted()
	if process == nil || process.arg(1) == "" {
		definition.unsupported("it names no process")
		return false
	}
	if len(process.words) == 2 && haproxy.MatchString(process.arg(1)) {
		process.changed(selfCheck)
		return true
	}
	process.changed("pgrep looks for it once a second")
	search := []string{"-x", regexp.QuoteMeta(process.arg(1))}
	if full || len(process.words) > 2 {
		search = []string{"-f", "^" + regexp.QuoteMeta(strings.Join(process.words[1:], " "))}
	}
	t.argv = append([]string{"pgrep"}, search...)
	count := "$(pgrep -c " + shell.Join(search) + ")"
	if most >= 0 {
		t.argv = shell.Script(fmt.Sprintf("[ %s -ge %d ] && [ %[1]s -le %[3]d ]", count, min(least, most), most))
	} else if least != 1 {
		t.argv = shell.Script(fmt.Sprintf("[ %s -ge %d ]", count, least))
	}
	return true
}

func readFile(definition *statement, t *tracker) bool {
	t.weight = 1
	for _, s := range definition.block {
		switch s.keyword() {
		case "file":
			s.changed("the file is read once a second, and a node is fit while it holds 0 or is missing")
			t.argv = shell.Script(fmt.Sprintf(`[ ! -s %s ] || [ "$(cat %[1]s)" -eq 0 ]`, shell.Quote(s.arg(1))))
		case "weight":
			t.readWeight(s)
		case "init_file":
			s.changed("drover does not write the file")
		}
	}
	definition.converted()
	if t.argv == nil {
		definition.unsupported("it names no file")
	}
	return t.argv != nil
}

// check joins trackers into an address's one check. release says that no node
// may hold the address while it fails.
func (t *tracking) check() (check *draft.Node, release bool) {
	if len(t.trackers) == 0 {
		return nil, false
	}
	var (
		commands [][]string
		timeout  time.Duration
		comment  string
	)
	first, alike, weighted := t.trackers[0], true, false
	for _, next := range t.trackers {
		if slices.ContainsFunc(commands, func(argv []string) bool { return slices.Equal(argv, next.argv) }) {
			continue
		}
		commands, timeout = append(commands, next.argv), timeout+cmp.Or(next.timeout, next.interval)
		alike = alike && next.interval == first.interval && next.rise == first.rise && next.fall == first.fall &&
			(next.weight == 0) == (first.weight == 0)
		weighted = weighted || next.weight != 0 || next.doubtful
		if next.doubtful {
			comment = "TODO: does this still make sense without the programs that drover replaces?"
		}
	}
	if !alike {
		t.from.changed("an address has one check, so these run in turn, with the interval, rise and fall of the first; " +
			"unless none has a weight, the address stays up when they fail on every node")
	}
	return draft.Map().Set("command", draft.Texts(inTurn(commands, " &&")...)).
		Set("interval", draft.Duration(first.interval)).Set("timeout", draft.Duration(min(timeout, time.Hour))).
		Set("rise", draft.Int(first.rise)).Set("fall", draft.Int(first.fall)).From(t.from.at).Comment(comment), !weighted
}

// dismissUnusedTrackers follows the reading of a node's instances.
func (n *node) dismissUnusedTrackers() {
	for _, s := range n.trackers {
		if len(s.verdicts) == 0 {
			s.notNeeded("nothing tracks it, so keepalived does not use it either")
			s.covered()
		}
	}
}
