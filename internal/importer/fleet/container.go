package fleet

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/importer/draft"
)

// engine returns the verb and the arguments of a call of docker or podman.
func engine(words []string) (verb string, args []string) {
	if len(words) < 2 || path.Base(words[0]) != "docker" && path.Base(words[0]) != "podman" {
		return "", nil
	}
	return words[1], words[2:]
}

// option is a flag of "docker run", without its dashes.
type option struct{ name, value string }

// switches are the flags without a value that the import knows.
var switches = []string{"rm", "i", "d", "detach", "t", "it", "ti", "privileged", "P", "init", "read-only"}

// runOptions splits the arguments of "docker run" at the image.
func runOptions(args []string) (options []option, rest []string) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		name, value, joined := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		if args = args[1:]; !joined && !slices.Contains(switches, name) && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		options = append(options, option{name, value})
	}
	return options, args
}

func detached(words []string) bool {
	verb, args := engine(words)
	options, _ := runOptions(args)
	return verb == "run" && slices.ContainsFunc(options, func(o option) bool { return (o.name == "d" || o.name == "detach") && o.value != "false" })
}

var published = regexp.MustCompile(`^(\d+:\d+)(/tcp|/udp)?$`)

// container returns the keys of a service with an image, if the unit does no more
// than run one container in a way that drover can. Otherwise it returns nil.
func (s *service) container(c commands) *draft.Node {
	words, plain := plainWords(c.main.words)
	verb, args := engine(words)
	options, rest := runOptions(args)
	if !plain || verb != "run" || len(rest) == 0 || strings.Contains(rest[0], "$") || len(c.post) > 0 || s.resources != nil {
		return nil
	}
	keys := draft.Map().Set("image", draft.Text(rest[0]).From(c.main.at)).Set("command", draft.Texts(rest[1:]...)).Set("network", draft.Text("bridge"))
	env, ports, name := draft.Map(), draft.Map(), ""
	var volumes []string
	for _, o := range options {
		key, value, assigns := strings.Cut(o.value, "=")
		switch m := published.FindStringSubmatch(o.value); {
		case o.name == "rm" || o.name == "i":
		case o.name == "name":
			name = o.value
		case (o.name == "e" || o.name == "env") && assigns:
			env.Set(key, draft.Text(value))
		case (o.name == "v" || o.name == "volume") && strings.Contains(o.value, ":/"):
			volumes = append(volumes, o.value)
		case (o.name == "p" || o.name == "publish") && m != nil:
			ports.Set("p"+strings.Split(m[1], ":")[0], draft.Text(m[1]))
		case (o.name == "net" || o.name == "network") && o.value == draft.Name(o.value):
			keys.Set("network", draft.Text(o.value))
		case o.name == "u" || o.name == "user":
			keys.Set("user", draft.Text(o.value))
		case o.name == "w" || o.name == "workdir":
			keys.Set("dir", draft.Text(o.value))
		default:
			return nil
		}
	}
	housekeeping := slices.Concat(c.pre, c.stop, c.stopped)
	for _, step := range housekeeping {
		words, _ := plainWords(step.words)
		verb, args := engine(words)
		target := map[string]string{"pull": rest[0], "kill": name, "stop": name, "rm": name}[verb]
		if target == "" || len(args) == 0 || args[len(args)-1] != target {
			return nil
		}
		if seconds, err := strconv.Atoi(args[min(1, len(args)-1)]); verb == "stop" && args[0] == "-t" && err == nil && seconds >= 0 && seconds <= 3600 {
			keys.Set("stop_timeout", draft.Duration(time.Duration(seconds)*time.Second))
		}
	}
	for _, step := range housekeeping {
		if step.words[1] == "pull" {
			s.report.Changed(step.at, "drover pulls an image only if the node lacks it")
		}
	}
	s.report.Changed(c.main.at, "drover makes, stops and removes the container itself, under a name of its own")
	if keys.Get("network").Value() == "host" {
		ports = nil // docker ignores them there
	} else if len(ports.Items()) > 0 {
		keys.Set("check", draft.Text("none"))
		s.report.Changed(c.main.at, "its ports are published for both TCP and UDP")
	}
	return keys.Set("ports", ports).Set("env", env).Set("volumes", draft.Texts(volumes...))
}
