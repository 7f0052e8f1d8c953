package config

import (
	"bytes"
	"cmp"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	imageref "github.com/distribution/reference"

	"drover/internal/escape"
)

// workload reads what a service runs.
func (f *fields) workload() (w Workload) {
	imageAt := f.get("image")
	w.Image = imageAt.image()
	only := func(key value) value { return key.only(imageAt.given(), "applies only to a service with an image") }
	w.Ports = servicePorts(f.get("port"), f.get("ports"))
	w.Command = f.get("command").replicaCommand(w.Program)
	w.User = f.get("user").text("USER or USER:GROUP, by name or number", userPattern.MatchString)
	if dirAt := f.get("dir"); dirAt.given() {
		w.Dir, _ = dirAt.filePath()
		dirAt.checkVariables(w.Dir, w.Program)
	}
	w.Env, w.SecretEnv = f.get("env").environment(w.Program)
	w.Files = f.get("files").replicaFiles(imageAt.given())
	w.StoreCredentials, w.StorePrefixes = f.get("store_credentials").storeCredentials(w.Files, imageAt.given())
	for _, item := range only(f.get("volumes")).list() {
		w.Volumes = append(w.Volumes, item.volume(w.Program))
	}
	if w.Network = only(f.get("network")).name(); w.Network == "host" {
		w.Network = ""
	}
	if w.Network == "" && slices.ContainsFunc(w.Ports, func(p ServicePort) bool { return p.Inside != 0 }) {
		f.errorf("a port written as OUTSIDE:INSIDE needs an image and a network of its own, such as `network: bridge`")
	}
	w.Login = only(f.get("login")).login()
	w.Resources = f.get("resources").resources()
	w.Limits = f.get("limits").processLimits()
	w.Data = f.get("data").boolean(false)
	w.Exclusive = f.get("exclusive").boolean(false)
	w.Version = w.Digest()

	w.Check, w.CheckPort = f.get("check").serviceCheck(w.Program)
	w.StopTimeout = f.get("stop_timeout").duration(10*time.Second, 0, time.Hour)
	w.DrainTimeout = f.get("drain_timeout").duration(f.d.cfg.DrainTimeout, 0, day)
	logs := f.get("logs").optional().fields("a map such as {size: 10MiB, keep: 3}")
	w.Logs = LogLimits{Size: logs.get("size").size(10<<20, 1<<20, 1<<30), Keep: logs.get("keep").integer(3, 2, 100)}
	logs.done()
	return w
}

func (v value) image() string {
	return v.text("an image such as registry.example/app:1", func(text string) bool {
		_, err := imageref.ParseAnyReference(text)
		return err == nil
	})
}

// replicaCommand is command for a replica, whose program is not resolved here.
func (v value) replicaCommand(p Program) []string {
	argv, items := v.command(), v.list()
	if len(argv) != len(items) {
		return nil // a mistake, which has been reported
	}
	for i, item := range items {
		if i == 0 {
			argv[0] = strings.TrimSpace(item.node.text)
		}
		item.checkVariables(argv[i], p)
	}
	return argv
}

var userPattern = regexp.MustCompile(`^[\w][\w.@$-]*(:[\w][\w.@$-]*)?$`)

func (v value) environment(p Program) (env, secret map[string]string) {
	for _, e := range v.optional().entries("a map from variables to their values") {
		switch {
		case e.key == "" || strings.ContainsFunc(e.key, func(r rune) bool { return r == '=' || unicode.IsSpace(r) || unicode.IsControl(r) }):
			e.errorf("a variable's name cannot be empty, or have `=` or a space; write {NAME: value}")
		case e.is(mapNode):
			if secret == nil {
				secret = map[string]string{}
			}
			secret[e.key] = e.valueFromFile()
		case !e.is(scalarNode):
			e.mismatch(`text, in quotes if need be, or {file: PATH}; "" is the empty text`)
		case strings.ContainsRune(e.node.text, 0):
			e.errorf("a variable cannot have a NUL character")
		default:
			if env == nil {
				env = map[string]string{}
			}
			env[e.key] = e.node.text
			e.checkVariables(e.node.text, p)
		}
	}
	return env, secret
}

// maxVariable is half of what Linux allows one variable (execve(2), MAX_ARG_STRLEN).
const maxVariable = 64 << 10

// valueFromFile reads {file: PATH}. No error may quote the file.
func (v value) valueFromFile() string {
	f := v.fields("{file: PATH}")
	fileAt := f.require("file")
	file := fileAt.textFile()
	f.done()
	if file == nil {
		return ""
	}
	v.d.cfg.EnvFiles = append(v.d.cfg.EnvFiles, file.Path)
	text := strings.ReplaceAll(strings.TrimRight(string(file.Data), "\r\n"), "\r\n", "\n")
	switch {
	case text == "":
		fileAt.errorf(`%s is empty; for an empty value write %s: ""`, file.Path, v.key)
	case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		fileAt.errorf("%s is not text in UTF-8; save it as that, or give it to the service under `files`", file.Path)
	case len(text) > maxVariable:
		fileAt.errorf("%s has more than the %d KiB that a variable may have; give it to the service under `files`", file.Path, maxVariable>>10)
	}
	return text
}

// patience reads restart_after. A start gets longer, as it may have data to recover.
func (v value) patience(readyTimeout time.Duration) Patience {
	if v.isWord("never") {
		return Patience{}
	}
	after := v.duration(time.Minute, time.Second, day)
	return Patience{NotReady: after, Starting: max(5*after, readyTimeout)}
}

func (v value) replicaFiles(container bool) (files map[string][]byte) {
	for _, e := range v.optional().entries("a map from where the replica finds a file to the file") {
		target, ok := e.replicaPath(e.key, "file", files, container)
		if !ok {
			continue
		}
		file := &File{Data: []byte(e.node.text)}
		if !e.is(contentNode) {
			file = e.file()
		}
		if file != nil {
			if files == nil {
				files = map[string][]byte{}
			}
			files[target] = append([]byte{}, file.Data...) // never nil, which has another digest
		}
	}
	return files
}

func (v value) storeCredentials(files map[string][]byte, container bool) (folder string, prefixes KeyPrefixes) {
	if !v.is(mapNode) {
		return v.credentialsFolder(files, container), nil
	}
	f := v.fields("a map such as {folder: etcd, prefix: /service/}")
	folder = f.require("folder").credentialsFolder(files, container)
	prefixes = f.require("prefix").keyPrefixes()
	f.done()
	return folder, prefixes
}

func (v value) credentialsFolder(files map[string][]byte, container bool) (folder string) {
	const want = "the folder in which the replica finds them, such as etcd"
	text, ok := v.scalar(want)
	switch {
	case !ok:
	case slices.Contains([]string{"true", "false", "yes", "no"}, strings.ToLower(text)):
		v.mismatch(want)
	default:
		folder, _ = v.replicaPath(text, "folder", files, container)
	}
	return folder
}

// replicaPath checks where a replica is to find a file or a folder, beside its other files.
func (v value) replicaPath(text, kind string, files map[string][]byte, container bool) (target string, ok bool) {
	target, clash := path.Clean(text), ""
	for other := range files {
		if other == target || strings.HasPrefix(other, target+"/") || strings.HasPrefix(target, other+"/") {
			clash = max(clash, other)
		}
	}
	switch {
	case target == "." || target == "/" || slices.Contains(strings.Split(text, "/"), ".."),
		strings.ContainsFunc(text, func(r rune) bool { return r == ':' || r == '$' || unicode.IsControl(r) }):
		v.errorf("expected the path of a %s, with no `..`, `:` or variable", kind)
	case container && !path.IsAbs(target):
		v.errorf("a container's %s needs an absolute path", kind)
	case !container && path.IsAbs(target):
		v.errorf("drover writes only under its data folder; write %s, which the process finds as ${FILES}/%s", escape.Quote(path.Base(target)), path.Base(target))
	case clash != "":
		v.errorf("is in the way of %s", escape.Quote(clash))
	default:
		return target, true
	}
	return "", false
}

func (v value) volume(p Program) Volume {
	const want = "SOURCE:/TARGET, or SOURCE:/TARGET:ro"
	text, ok := v.scalar(want)
	parts := append(strings.Split(text, ":"), "")
	if len(parts) < 3 || len(parts) > 4 || parts[0] == "" || !path.IsAbs(parts[1]) || strings.ContainsFunc(text, unicode.IsControl) {
		if ok {
			v.mismatch(want)
		}
		return Volume{}
	}
	options := []string{"ro", "rw", "z", "Z"}
	for option := range strings.SplitSeq(parts[2], ",") {
		if parts[2] != "" && !slices.Contains(options, option) {
			v.errorf("expected the option %s, not %s", oneOf(options), escape.Quote(option))
		}
	}
	v.checkVariables(parts[0], p)
	return Volume{Source: parts[0], Target: parts[1], Options: parts[2]}
}

func (v value) login() *Login {
	if !v.given() {
		return nil
	}
	f := v.fields("a map with user and password_file")
	login := &Login{}
	login.User, _ = f.require("user").scalar("the user's name at the registry")
	passwordAt := f.require("password_file")
	if file := passwordAt.textFile(); file != nil {
		if login.Password = string(bytes.TrimRight(file.Data, "\r\n")); login.Password == "" {
			passwordAt.errorf("%s is empty; expected a password", file.Path)
		}
	}
	f.done()
	return login
}

func (v value) resources() (r Resources) {
	f := v.optional().fields("a map such as {cpu: 0.5, memory: 512MiB}")
	const want = "a number of cores from 0.01 to 4096, such as 2, 0.5 or 500m"
	cpuAt := f.get("cpu")
	if text, ok := cpuAt.scalar(want); ok {
		digits, milli := strings.CutSuffix(text, "m")
		cores, err := strconv.ParseFloat(digits, 64)
		if milli {
			cores /= 1000
		}
		if err == nil && cores >= 0.01 && cores <= 4096 {
			r.MilliCPU = int64(math.Round(cores * 1000))
		} else {
			cpuAt.mismatch(want)
		}
	}
	r.Memory = f.get("memory").size(0, 1<<20, 1<<50)
	f.done()
	return r
}

// servicePorts reads the keys port and ports.
func servicePorts(one, many value) (ports []ServicePort) {
	entries := many.optional().entries("a map such as {http: auto, peer: 9300}")
	if one.given() {
		one.key = MainPort
		entries = append([]value{one}, entries...)
	}
	for _, e := range entries {
		port := e.servicePort()
		for _, other := range ports {
			if PortVariable(other.Name) == PortVariable(port.Name) {
				e.errorf("has the same name as the port %s", escape.Quote(other.Name))
			} else if other.Number == port.Number && port.Number != 0 {
				e.errorf("has the same number as the port %s", escape.Quote(other.Name))
			}
		}
		ports = append(ports, port)
	}
	return ports
}

func (v value) servicePort() ServicePort {
	port := ServicePort{Name: v.key}
	if !isName(v.key) || isDigits(v.key) || strings.Contains(v.key, ".") {
		v.errorf("a port's name is a word of letters, digits, '-' and '_'")
	}
	text, ok := v.scalar("auto, or a port")
	if !ok {
		return port
	}
	outside, inside, mapped := strings.Cut(text, ":")
	if !strings.EqualFold(outside, "auto") {
		if !isDigits(outside) {
			v.mismatch("auto, or a port")
			return port
		}
		port.Number, _ = v.portIn(outside)
	}
	if mapped {
		port.Inside, _ = v.portIn(inside)
	}
	if first := int(v.d.cfg.Ports); int(port.Number) >= first && int(port.Number) < first+PortCount {
		v.errorf("%d is one of drover's own ports; the top-level key port moves them", port.Number)
	}
	return port
}

func portText(port uint16) string { return strconv.Itoa(int(port)) }

// serviceCheck reads a backend's check whose port may be given by name. It
// returns that name, or "" if the check has a number or needs no port.
func (v value) serviceCheck(p Program) (*Check, string) {
	if v.isWord("none") || !v.given() && len(p.Ports) == 0 {
		return nil, ""
	}
	portAt := value{d: v.d}
	if v.is(mapNode) {
		i := slices.IndexFunc(v.node.entries, func(e entry) bool { return e.key == "port" && !isDigits(e.node.text) })
		if i >= 0 {
			portAt = v.entries("")[i]
			v.node = &node{kind: mapNode, entries: slices.Delete(slices.Clone(v.node.entries), i, i+1)}
		}
	}
	before := v.d.errs.count
	check := v.backendCheck()
	if check.OtherRole != "" {
		v.errorf("other_role applies only to a balancer's check; a replica's must pass in every role")
	}
	if len(check.Command) > 0 {
		check.Command[0] = cmp.Or(v.checkProgram(), check.Command[0])
	}
	switch {
	case len(p.Ports) > 0 && check.Port == 0:
		return &check, portAt.portOf(p).Name
	case check.Kind != CheckCommand && check.Port == 0 && v.d.errs.count == before:
		v.errorf("has no port to check; give the service one, such as `port: auto`")
	}
	return &check, ""
}

// checkProgram returns the program of a check's command as it is written: what a
// relative path starts at is the replica's affair.
func (v value) checkProgram() string {
	for _, e := range v.node.entries {
		word := e.node
		if e.key == "command" {
			if len(word.entries) > 0 {
				word = word.entries[0].node
			}
			return strings.TrimSpace(word.text)
		}
	}
	return ""
}
