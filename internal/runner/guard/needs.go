package guard

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/runner/mention"
	"drover/internal/runner/proc"
	"drover/internal/sandbox"
)

// advise words what a sandbox keeps a replica from, with the remedy.
func advise(need string) error {
	return fmt.Errorf("with no `user` it is unprivileged: %s; if it needs that, give the service `user: root`", need)
}

// scanned is how much of a file is searched for what it names.
const scanned = 64 << 10

// commands are the replica's and its check's.
func (l *Launch) commands() [][]string {
	if check := l.Workload.Check; check != nil && check.Kind == config.CheckCommand {
		return [][]string{l.Workload.Command, check.Command}
	}
	return [][]string{l.Workload.Command}
}

// mentions gathers what the service's commands, variables and files name, and the
// scripts on this machine that those name.
func (l *Launch) mentions() *mention.Mentions {
	m := &mention.Mentions{Reads: []string{l.workDir()}}
	for _, command := range l.commands() {
		words := l.Expand(command...)
		if path, err := l.find(command); err == nil {
			words[0] = path
		}
		m.Command(words)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Workload.Env)) {
		if name != "PATH" {
			m.Text(name + "=" + l.Expand(l.Workload.Env[name])[0])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Workload.Files)) {
		addFile(m, name, l.Workload.Files[name])
	}
	// The system's scripts also provide for root, in branches that others do not take.
	system, local := sandbox.PlacesOf("/usr", "/bin", "/sbin"), sandbox.PlacesOf("/usr/local")
	for _, path := range l.paths(m) {
		replicas := strings.HasPrefix(path, l.Folders.Root+"/") // who may have put anything there
		if !replicas && (!system.Hold(path) || local.Hold(path)) {
			addFile(m, path, readScript(path))
		}
	}
	for i, name := range m.Programs {
		if path, err := l.lookPath(name); err == nil && !strings.Contains(name, "/") {
			m.Programs[i] = path
		}
	}
	if l.Workload.Env["DROVER_SERVER"] != "" {
		m.Call = ""
	}
	return m
}

func addFile(m *mention.Mentions, name string, data []byte) {
	data = data[:min(len(data), scanned)]
	switch {
	case bytes.ContainsRune(data, 0):
	case filepath.Ext(name) == ".sh":
		m.Shell(string(data))
	default:
		m.File(string(data))
	}
}

// readScript returns the start of a file, or nil if it is no script.
func readScript(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, scanned)) // a part is still of use
	if !bytes.HasPrefix(data, []byte("#!")) && filepath.Ext(path) != ".sh" {
		return nil
	}
	return data
}

func (l *Launch) paths(m *mention.Mentions) []string { return l.locate(m.Paths()) }

// locate makes words absolute as the replica's shell would. It leaves out those
// that depend on a variable of the script's own, and those that are no files.
func (l *Launch) locate(words []string) (paths []string) {
	values, dir := map[string]string{}, l.workDir()
	for _, variable := range l.processEnvironment(account{home: l.homeDir()}) {
		name, value, _ := strings.Cut(variable, "=")
		if _, secret := l.Workload.SecretEnv[name]; !secret { // the paths may be shown
			values[name] = value
		}
	}
	for _, word := range words {
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			word = "$HOME/" + rest
		}
		path := os.Expand(word, func(name string) string { return cmp.Or(values[name], "\x00") })
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		kernel := slices.ContainsFunc([]string{"/dev/fd/", "/dev/std", "/dev/tcp/", "/dev/udp/", "/proc/self/"}, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
		if !kernel && !strings.Contains(path, "\x00") {
			paths = append(paths, filepath.Clean(path))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// needs lists what the service names, and its sandbox would keep it from.
func (l *Launch) needs(view sandbox.View) (needs []string) {
	m := l.mentions()
	socket := filepath.Join(l.Folders.Root, api.SocketName)
	if m.Call != "" {
		needs = append(needs, fmt.Sprintf("it calls `%s`, but the control socket is root's", m.Call))
	} else if slices.Contains(l.paths(m), socket) {
		needs = append(needs, "it names the control socket, which is root's")
	}
	if m.ForRoot != "" {
		needs = append(needs, fmt.Sprintf("it runs %s, which needs root", m.ForRoot))
	}
	programs := l.locate(slices.DeleteFunc(slices.Clone(m.Programs), func(name string) bool { return !strings.Contains(name, "/") }))
	if i := slices.IndexFunc(programs, sandbox.GrantsRights); i >= 0 {
		needs = append(needs, programs[i]+" does not get the rights that its file grants")
	}
	scripts := slices.DeleteFunc(slices.Clone(programs), func(path string) bool { return readScript(path) == nil })
	return slices.Concat(needs, view.Denies(sandbox.Run, programs...), view.Denies(sandbox.Write, l.locate(m.Writes)...),
		view.Denies(sandbox.Read, append(scripts, l.locate(m.Reads)...)...))
}

// apart says why the replica's script is parted from the files beside it, if it is.
// The view shows a program, but not its folder.
func (l *Launch) apart(view sandbox.View) []string {
	path, err := l.program()
	if err != nil || readScript(path) == nil {
		return nil
	}
	return sandbox.View{User: view.User, Own: view.Own, Shown: []string{l.workDir()}}.Denies(sandbox.Read, path)
}

// apartHint is added to the exit of a script that may have missed the files beside it.
func (l *Launch) apartHint(view sandbox.View, script string) string {
	reasons := l.apart(view)
	if len(reasons) == 0 {
		return ""
	}
	within := *l
	within.Workload.Dir = filepath.Dir(script)
	if len(within.apart(view)) > 0 {
		return fmt.Sprintf(" (it sees nothing beside its script, as %s)", reasons[0])
	}
	return fmt.Sprintf(" (it sees nothing beside its script, as %s; `dir: %s` shows it the rest)", reasons[0], within.Workload.Dir)
}

// NeedsOfRoot lists what a sandbox would take from a replica that has run as root
// so far: what its config names, and what its processes have in hand. It changes nothing.
func (l *Launch) NeedsOfRoot() []string {
	user, err := l.users().Find(l.Service)
	if err != nil {
		return []string{err.Error()}
	}
	view, uses := l.view(user), proc.UsesOf(l.mark())
	needs := l.needs(view)
	if uses.OtherUser {
		needs = append(needs, "it changes to another user, which only root can")
	}
	if uses.RawSocket {
		needs = append(needs, "it has a raw socket, which only root can open")
	}
	needs = slices.Concat(needs, l.apart(view), view.Denies(sandbox.Write, uses.Writes...), view.Denies(sandbox.Read, uses.Reads...))
	var distinct []string
	for _, need := range needs {
		if !slices.Contains(distinct, need) {
			distinct = append(distinct, need)
		}
	}
	return distinct
}
