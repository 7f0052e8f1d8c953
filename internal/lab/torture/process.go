package torture

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"drover/internal/lab/cluster"
)

type processKind int

const (
	keeper processKind = iota
	worker
	store
	guard
	replica
	stranger
	processKinds
)

func (k processKind) String() string {
	return [...]string{"keeper", "worker", "store", "guard", "replica", "stranger"}[k]
}

// A process is one that runs on a node, as /proc shows it.
type process struct {
	pid     int
	kind    processKind
	name    string // a guard's or replica's, such as web-0; or a stranger's command
	service string
}

func (p process) String() string { return strings.TrimSpace(fmt.Sprint("the ", p.kind, " ", p.name)) }

func processes(n *cluster.Node) ([]process, error) {
	pids, err := n.PIDs()
	var all []process
	for _, pid := range pids {
		args, env := procStrings(pid, "cmdline"), procStrings(pid, "environ")
		p := process{pid: pid, service: variable(env, "DROVER_SERVICE")}
		switch {
		case len(args) == 0:
			continue // it is ending
		case pid == n.Keeper.PID():
			p.kind = keeper
		case slices.Contains(args, "worker"):
			p.kind = worker
		case slices.Contains(args, "store-process"):
			p.kind = store
		case len(args) > 2 && args[1] == "guard":
			p.kind, p.name = guard, args[2]
		case variable(env, roleVariable) != "":
			p.kind, p.name = replica, variable(env, "DROVER_NAME")
		default:
			p.kind, p.name = stranger, strings.Join(args, " ")
		}
		all = append(all, p)
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) })
	return all, err
}

// procStrings reads a list from /proc. A process that has ended has none.
func procStrings(pid int, file string) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 })
}

func variable(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
