package keepalived

import (
	"slices"
	"strings"

	"drover/internal/importer/draft"
	"drover/internal/importer/shell"
)

// hook is a command for a change of state.
type hook struct {
	key     string // drover's
	argv    []string
	subject []string // what notify is told: INSTANCE or GROUP, and the name
}

// readHook reads a notify statement of the instance or group owner.
func (n *node) readHook(s, owner *statement) []hook {
	c, ok := n.command(s)
	if !ok {
		return nil
	}
	s.changed("drover ends the command if it runs for more than 30 s")
	h := hook{key: strings.Replace(s.keyword(), "notify_", "on_", 1), argv: c.argv(s.keyword() == "notify")}
	h.subject = []string{"INSTANCE", owner.arg(1)}
	if owner.keyword() == "vrrp_sync_group" {
		h.subject[0] = "GROUP"
	}
	return []hook{h}
}

// readRoutes turns virtual_routes or virtual_rules into calls of ip.
func readRoutes(list *statement) (hooks []hook) {
	if len(list.block) == 0 {
		list.notNeeded("it is empty")
		return nil
	}
	list.changed("`ip` adds and removes these as the role changes; nothing repairs them, and a killed drover leaves them until it starts again")
	object, add := "route", "replace"
	if list.keyword() == "virtual_rules" {
		object, add = "rule", "add"
	}
	for _, s := range list.block {
		if slices.Contains(s.words, "or") {
			s.unsupported("write a route with two gateways with nexthop")
			continue
		}
		s.converted()
		ip, spec := []string{"ip"}, []string(nil)
		for _, word := range s.words {
			switch word {
			case "no_track", "inet", "add", "append", "prepend":
			case "inet6":
				ip = []string{"ip", "-6"}
			case "gw":
				spec = append(spec, "via")
			default:
				spec = append(spec, word)
				if strings.Contains(word, "::") {
					ip = []string{"ip", "-6"}
				}
			}
		}
		hooks = append(hooks, hook{key: "on_master", argv: slices.Concat(ip, []string{object, add}, spec)})
		remove := shell.Script(shell.Join(slices.Concat(ip, []string{object, "del"}, spec)) + " 2>/dev/null || true")
		for _, key := range []string{"on_backup", "on_fault", "on_stop"} {
			hooks = append(hooks, hook{key: key, argv: remove})
		}
	}
	return hooks
}

// setHooks writes the commands of the address with this name.
func setHooks(keys *draft.Node, name string, hooks []hook) {
	for _, key := range []string{"on_master", "on_backup", "on_fault", "on_stop"} {
		var commands [][]string
		for _, h := range hooks {
			if h.key == key {
				commands = append(commands, h.argv)
			}
		}
		keys.Set(key, draft.Texts(inTurn(commands, "")...))
	}
	var lines, direct []string
	for _, h := range hooks {
		if h.key == "notify" {
			lines = append(lines, shell.Join(slices.Concat(h.argv, h.subject))+` "$3" "$4"`)
			if slices.Equal(h.subject, []string{"INSTANCE", name}) {
				direct = h.argv
			}
		}
	}
	if len(lines) == 1 && direct != nil {
		keys.Set("notify", draft.Texts(direct...))
	} else if len(lines) > 0 {
		keys.Set("notify", draft.Texts(append(shell.Script(lines...), "notify")...).Comment("Each script is told the name that keepalived told it."))
	}
}
