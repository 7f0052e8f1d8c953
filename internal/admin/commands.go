// Package admin speaks HAProxy's language to the scripts of its users: statistics
// as CSV, and the commands of its runtime socket.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"drover/internal/api"
)

// Node is what the commands act on.
type Node struct {
	Stats  func(context.Context) (api.Stats, error)
	Change func(context.Context, api.BackendRequest) (api.BackendResult, error)
	// Others returns the counters of the other live nodes. With an error, some are missing.
	Others func(context.Context) ([]api.Stats, error)
	// Cut resets a backend's connections on every node.
	Cut func(context.Context, api.BackendRef) error
	// Affords reports whether the process has a descriptor to spare for a session. It may be nil.
	Affords func(net.Conn) bool
}

// dialect is the version of HAProxy whose commands and columns these are. Programs
// read it to know what they may ask: Ansible skips a drain in silence below 1.5.
const dialect = "2.6.0"

const help = `The following commands are valid at this level:
  show info                               : report information about the running process
  show stat [<proxy> <type> <sid>]        : report counters for each proxy and server
  get weight <bk>/<srv>                   : report a server's current weight
  set server <bk>/<srv> state <state>     : set a server to ready, drain or maint, on every node
  set server <bk>/<srv> weight <weight>   : change a server's weight, on every node
  set weight <bk>/<srv> <weight>          : the same
  enable server <bk>/<srv>                : end a server's maintenance or drain, on every node
  disable server <bk>/<srv>               : put a server in maintenance, on every node
  shutdown sessions server <bk>/<srv>     : reset a server's connections, on every node
  prompt                                  : toggle interactive mode with prompt
  quit                                    : disconnect
`

// refusal is a whole answer, in HAProxy's words where scripts may look for them.
type refusal string

func (r refusal) Error() string { return string(r) }

// errDenied is the answer of a read-only socket to a change.
var errDenied = errors.New("Permission denied") //nolint:staticcheck // HAProxy's words

// execute runs one command. As in HAProxy, a change that works says nothing. An error
// that is no refusal means that a sound command has not been carried out.
func (n Node) execute(ctx context.Context, w io.Writer, words []string, readOnly bool) error {
	words = append(words, "", "", "", "", "") // for those that are left out
	command, args := words[0]+" "+words[1], words[2:]
	if command == "shutdown sessions" && args[0] == "server" {
		command, args = "shutdown sessions server", args[1:]
	}
	switch command {
	case "show stat", "show info", "get weight":
	case "set server", "set weight", "enable server", "disable server", "shutdown sessions server",
		"enable health", "disable health", "enable agent", "disable agent":
		if readOnly {
			return errDenied
		}
	case "help ":
		_, err := io.WriteString(w, help)
		return err
	default:
		return refusal("Unknown command. " + strings.TrimSuffix(help, "\n"))
	}
	stats, err := n.Stats(ctx)
	if err != nil {
		return err
	}
	switch command {
	case "show stat":
		return n.showStat(ctx, w, stats, args)
	case "show info":
		return showInfo(w, stats, args)
	}
	req, backend, err := findServer(stats, args[0])
	switch {
	case err != nil:
	case command == "get weight":
		_, err = fmt.Fprintf(w, "%d (initial %d)\n", backend.Weight, backend.ConfiguredWeight)
		return err
	case command == "shutdown sessions server":
		return n.Cut(ctx, api.BackendRef{Pool: req.Balancer, Backend: backend.Key(req.Backend)})
	case command == "enable health", command == "disable agent":
		return nil // that is how it always is
	case command == "disable health":
		err = refusal("Checks go on, also in maintenance.")
	case command == "enable agent":
		err = refusal("Agent was not configured on this server, cannot enable.")
	case command == "enable server" && backend.Admin != api.AdminMaint && backend.Admin != api.AdminDrain:
		return nil
	case command == "enable server":
		req.State = api.AdminReady
	case command == "disable server":
		req.State = api.AdminMaint
	case command == "set weight":
		err = parseWeight(&req, args[1])
	case args[1] == "weight":
		err = parseWeight(&req, args[2])
	case args[1] != "state":
		err = refusal("'set server <srv>' only supports 'state' and 'weight'.")
	case slices.Contains([]api.AdminState{api.AdminReady, api.AdminDrain, api.AdminMaint}, api.AdminState(args[2])):
		req.State = api.AdminState(args[2])
	default:
		err = refusal("'set server <srv> state' expects 'ready', 'drain' and 'maint'.")
	}
	if err != nil {
		return err
	}
	return n.change(ctx, req)
}

func findServer(stats api.Stats, word string) (api.BackendRequest, api.BackendStats, error) {
	proxy, server, ok := strings.Cut(word, "/")
	if !ok || proxy == "" || server == "" {
		return api.BackendRequest{}, api.BackendStats{}, refusal("Require 'backend/server'.")
	}
	i := slices.IndexFunc(stats.Pools, func(p api.PoolStats) bool { return proxyName(p.Name) == proxy })
	if i < 0 {
		return api.BackendRequest{}, api.BackendStats{}, refusal("No such backend.")
	}
	for _, b := range stats.Pools[i].Backends {
		if b.Key(server) != "" {
			return api.BackendRequest{Balancer: stats.Pools[i].Name, Exact: true, Backend: server}, b, nil
		}
	}
	return api.BackendRequest{}, api.BackendStats{}, refusal("No such server.")
}

func parseWeight(req *api.BackendRequest, word string) error {
	digits, percent := strings.CutSuffix(word, "%")
	weight, err := strconv.Atoi(digits)
	switch {
	case err != nil:
		return refusal("Require <weight> or <weight%>.")
	case percent && weight < 0:
		return refusal("Relative weight must be positive.")
	case !percent && (weight < 0 || weight > 256):
		return refusal("Absolute weight can only be between 0 and 256 inclusive.")
	}
	req.Weight, req.Percent = &weight, percent
	return nil
}

// showStat filters by proxy, by a mask of types and by server; -1 stands for all.
func (n Node) showStat(ctx context.Context, w io.Writer, stats api.Stats, args []string) error {
	rows := rowsOf(stats)
	n.countEverywhere(ctx, stats, rows)
	if args[0] == "" {
		return writeRows(w, rows)
	}
	mask, maskErr := strconv.Atoi(args[1])
	sid, sidErr := strconv.Atoi(args[2])
	if errors.Join(maskErr, sidErr) != nil || args[3] != "" {
		return refusal("'show stat' takes no argument, or <proxy> <type> <sid>, and writes only CSV.")
	}
	other := func(r row) bool { return args[0] != "-1" && args[0] != r.cells["pxname"] && args[0] != r.cells["iid"] }
	if rows = slices.DeleteFunc(rows, other); len(rows) == 0 && args[0] != "-1" {
		return refusal("No such proxy.")
	}
	return writeRows(w, slices.DeleteFunc(rows, func(r row) bool {
		return mask&(1<<r.typ) == 0 || r.typ == typeServer && sid != -1 && sid != r.sid
	}))
}

func showInfo(w io.Writer, stats api.Stats, args []string) error {
	if args[0] != "" {
		return refusal("'show info' takes no argument.")
	}
	var current int
	var total, bytesOut uint64
	for _, pool := range stats.Pools {
		bytesOut += pool.Traffic.BytesOut
		if pool.Clients != nil {
			current, total = current+pool.Clients.Current, total+pool.Clients.Total
		}
	}
	up := int64(stats.Time.Sub(stats.Started).Seconds())
	_, err := fmt.Fprintf(w, `Name: drover
Version: %s-drover-%s
Nbproc: 1
Process_num: 1
Pid: %d
Uptime: %dd %dh%02dm%02ds
Uptime_sec: %d
CurrConns: %d
CumConns: %d
node: %s
Stopping: 0
TotalBytesOut: %d
Start_time_sec: %d
`, dialect, stats.Version, stats.PID, up/86400, up/3600%24, up/60%60, up%60, up, current, total, asText(stats.Node), bytesOut, stats.Started.Unix())
	return err
}
