// Package mention reads from a command or a script which programs and files it
// names. It runs nothing and does no I/O, so it misses what is only computed.
package mention

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Mentions are what some text names. A path may be relative, or no path at all.
type Mentions struct {
	Programs []string // the first words of commands
	Reads    []string
	Writes   []string
	// Call is the first drover command that needs the control socket, such as "drover status".
	Call string
	// ForRoot is the first program that is told to do what only root can.
	ForRoot string
}

// Paths lists all that may be the name of a file.
func (m *Mentions) Paths() []string { return slices.Concat(m.Programs, m.Reads, m.Writes) }

var (
	shellPattern   = regexp.MustCompile(`^(a|ba|da|k|z)?sh$`)
	shebangPattern = regexp.MustCompile(`^#!.*\b(a|ba|da|k|z)?sh\b`)
	inlinePattern  = regexp.MustCompile(`^-[a-z]*c$`)
	commentPattern = regexp.MustCompile(`(?m)(^|[ \t])#([^!\n].*)?$`)
	// A URL's path is no file's, unless it has no host.
	urlPattern  = regexp.MustCompile(`\w+://[^/\s][^\s"',]*`)
	pathPattern = regexp.MustCompile("[^\\s\"'`;|&<>()\\[\\]{},:=]+")
	// outputPattern matches a setting that says where a server writes, and its value.
	outputPattern = regexp.MustCompile(`(?i)(?:(?:data|state|cache|log|wal|root)[-_.]?dir(?:ectory)?|(?:db|storage|log)[-_.]?path|(?:log|pid)[-_.]?file|PGDATA)["']?[=:\s]+["']?(/[^\s"',;]*)`)
	callPattern   = regexp.MustCompile(`(?i:\bdrover)[\w.-]*\}?["',\s]+(?:--?\S+["',\s]+(?:[^-\s]\S*["',\s]+)?)*?` +
		`(abandon|apply|backend|config|dashboard|data|doctor|drain|events|forget|logs|move|plan|resume|rollback|scale|stats|status|store|upgrade|whatif)(?:$|[^\w./=:-])`)
	assignmentPattern = regexp.MustCompile(`^\w+=`)
)

// Command adds what the words of a command name.
func (m *Mentions) Command(words []string) {
	m.simple(words)
	m.call(strings.Join(words, " "))
}

// File adds what the content of a script or a config file names.
func (m *Mentions) File(text string) {
	if shebangPattern.MatchString(text) {
		m.Shell(text)
		return
	}
	text = commentPattern.ReplaceAllString(text, "")
	if strings.HasPrefix(text, "#!") {
		m.call(text)
	}
	m.Text(strings.TrimPrefix(text, "#!"))
}

// Shell adds what a shell script names.
func (m *Mentions) Shell(text string) {
	text = commentPattern.ReplaceAllString(strings.ReplaceAll(text, "\\\n", " "), "")
	m.call(text)
	for _, c := range split(strings.TrimPrefix(text, "#!")) {
		m.simple(c.words)
		m.Writes = append(m.Writes, c.outputs...)
	}
}

// Text adds the paths in any text, such as an argument or a variable.
func (m *Mentions) Text(text string) {
	for _, match := range outputPattern.FindAllStringSubmatch(text, -1) {
		m.Writes = append(m.Writes, match[1])
	}
	for _, word := range pathPattern.FindAllString(urlPattern.ReplaceAllString(text, ""), -1) {
		switch {
		case !strings.Contains(word, "/"):
		case slices.Contains([]string{".pid", ".lock", ".sock"}, path.Ext(word)):
			m.Writes = append(m.Writes, word)
		default:
			m.Reads = append(m.Reads, word)
		}
	}
}

func (m *Mentions) call(text string) {
	for line := range strings.Lines(text) {
		match := callPattern.FindStringSubmatch(line)
		if match != nil && m.Call == "" && !strings.Contains(line, "--server") && !strings.Contains(text, "DROVER_SERVER") {
			m.Call = "drover " + match[1]
		}
	}
}

// preludes come before the program of a command.
var preludes = []string{"!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "env", "nice", "nohup", "setsid", "timeout", "busybox"}

// simple adds a command that has no operators.
func (m *Mentions) simple(words []string) {
	for len(words) > 0 && (slices.Contains(preludes, path.Base(words[0])) || assignmentPattern.MatchString(words[0]) || strings.IndexAny(words[0], "-0123456789") == 0) {
		m.Text(words[0])
		words = words[1:]
	}
	if len(words) == 0 {
		return
	}
	m.Programs = append(m.Programs, words[0])
	program, args := path.Base(words[0]), words[1:]
	if i := slices.IndexFunc(args, inlinePattern.MatchString); shellPattern.MatchString(program) && i >= 0 && i+1 < len(args) {
		m.Shell(args[i+1])
		args = args[i+2:]
	}
	m.Text(strings.Join(args, " "))
	operands := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "" || arg[0] == '-' })
	if m.ForRoot == "" && takesRoot(program, args) {
		m.ForRoot = program
	}
	switch program {
	case "echo", "printf":
	case "mkdir", "rm", "tee", "touch":
		m.Writes = append(m.Writes, operands...)
	case "cp", "ln", "mv":
		m.Reads = append(m.Reads, operands...)
		m.Writes = append(m.Writes, operands[max(len(operands)-1, 0):]...)
	default:
		m.Reads = append(m.Reads, operands...)
	}
}

// rootPrograms do nothing of use for another user.
var rootPrograms = strings.Fields(`arping chown chpst chroot containerd crictl ctr docker dockerd doas gosu insmod ip6tables ipset iptables
	ipvsadm k3s keepalived kube-proxy kubelet losetup modprobe mount nft nsenter podman runuser setpriv su su-exec sudo tcpdump umount useradd wg-quick`)

// rootVerbs are the arguments with which other programs change the machine.
var rootVerbs = map[string][]string{
	"ip":        {"add", "change", "del", "delete", "exec", "flush", "replace", "set"},
	"sysctl":    {"-p", "-w", "--system"},
	"systemctl": {"reload", "restart", "start", "stop"},
}

func takesRoot(program string, args []string) bool {
	return slices.Contains(rootPrograms, program) || slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(rootVerbs[program], arg) })
}
