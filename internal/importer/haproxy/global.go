package haproxy

import (
	"slices"
	"strings"

	"drover/internal/importer/draft"
)

// global is what proxies take from the section global.
type global struct {
	logs         []*statement
	caBase       *statement
	crtBase      *statement
	bind, server params // the defaults for TLS
	socket       *statement
}

const (
	aboutProcess = `daemon master-worker pidfile chroot user group uid gid nbproc nbthread thread-groups thread-group cpu-map
		cpu-policy numa-cpu-mapping ulimit-n fd-hard-limit set-dumpable strict-limits no node description localpeer quiet debug
		zero-warning mworker-max-reloads insecure-fork-wanted insecure-setuid-wanted external-check unix-bind grace resetenv
		expose-experimental-directives expose-deprecated-directives cluster-secret close-spread-time default-path stats
		lua-prepend-path limited-quic ssl-skip-self-issued-ca`
	aboutTuning = `busy-polling max-spread-checks spread-checks maxcompcpuusage maxcomprate maxpipes maxzlibmem no-memory-trimming
		noepoll noevports nogetaddrinfo nokqueue nopoll noreuseport nosplice ssl-engine ssl-mode-async ssl-provider
		ssl-provider-path ssl-propquery h2-workaround-bogus-websocket-clients pp2-never-send-local ssl-load-extra-files
		ssl-load-extra-del-ext`
)

func (c *converter) readGlobal(sec *section) {
	c.Report.Converted(sec.head.at)
	for _, s := range sec.body {
		g := &c.global
		word := s.words[0]
		side, setting, _ := strings.Cut(strings.TrimPrefix(word, "ssl-default-"), "-")
		switch {
		case word == "log":
			g.logs = append(g.logs, s)
			c.Report.Changed(s.at, "drover logs to its standard error, which systemd keeps in the journal, and in its own format")
		case s.unset != "" && !among(word, aboutProcess), s.unset != "" && s.keyword() == "stats socket":
			c.Report.Unsupported(s.at, "%s", unsetVariable(s))
		case s.keyword() == "stats socket":
			c.adminSocket(s)
		case word == "ca-base":
			g.caBase = s
			c.Report.NotNeeded(s.at, "the paths that start there are written in full")
		case word == "crt-base":
			g.crtBase = s
			c.Report.NotNeeded(s.at, "the paths that start there are written in full")
		case word == "ssl-server-verify":
			g.server = append(g.server, param{"verify", s.arg(1), s})
			c.Report.NotNeeded(s.at, "no server speaks TLS")
		case strings.HasPrefix(word, "ssl-default-") && among(side, "bind server"):
			c.tlsDefaults(s, side, setting)
		default:
			c.judgeGlobal(s)
		}
	}
}

func (c *converter) tlsDefaults(s *statement, side, setting string) {
	read := params{{setting, s.arg(1), s}}
	if setting == "options" {
		read = c.readParams(s, s.from(1), "ssl-min-ver ssl-max-ver")
	}
	if side == "bind" {
		c.global.bind = append(c.global.bind, read...)
	} else {
		c.global.server = append(c.global.server, read...)
	}
	c.Report.NotNeeded(s.at, "no %s speaks TLS, or each has its own setting", side)
}

func (c *converter) judgeGlobal(s *statement) {
	switch word := s.words[0]; {
	case among(word, "maxconn maxsslconn"):
		c.Report.Changed(s.at, "drover has no limit for the whole process but its file descriptors; a balancer has limits.connections")
	case among(word, "maxconnrate maxsessrate maxsslrate"):
		c.Report.Unsupported(s.at, "drover does not limit rates")
	case word == "hard-stop-after":
		c.Report.Changed(s.at, "a reload of drover leaves no old process, and cuts no connection")
	case among(word, "tune.bufsize tune.http.maxhdr"):
		c.Report.Changed(s.at, "a request's head may have 32 KiB and 256 headers")
	case among(word, "tune.ssl.default-dh-param ssl-dh-param-file"):
		c.global.bind = append(c.global.bind, param{"dh-param", "", s})
		c.Report.NotNeeded(s.at, "no bind speaks TLS")
	case among(word, "h1-case-adjust h1-case-adjust-file"):
		c.Report.NotNeeded(s.at, "in HTTP/1, drover keeps the letter case of headers")
	case among(word, "log-tag log-send-hostname"):
		c.Report.NotNeeded(s.at, "drover writes its own log")
	case among(word, "server-state-file server-state-base"):
		c.Report.NotNeeded(s.at, "drover keeps backends' health through a reload, and drains through a restart")
	case among(word, aboutProcess):
		c.Report.NotNeeded(s.at, "it is about HAProxy's own process")
	case among(word, aboutTuning), slices.ContainsFunc([]string{"tune.", "profiling.", "httpclient."},
		func(start string) bool { return strings.HasPrefix(word, start) }):
		c.Report.NotNeeded(s.at, "it tunes HAProxy's insides")
	case strings.HasPrefix(word, "lua-load"):
		c.Report.Unsupported(s.at, "drover runs no Lua")
	}
}

func (c *converter) adminSocket(s *statement) {
	family, _, _ := splitAddress(s.arg(2))
	path := strings.TrimPrefix(s.arg(2), "unix@")
	switch {
	case family != "unix" && (family != "" || strings.Contains(path, ":")):
		c.Report.Unsupported(s.at, "drover's admin socket is a file, and not on the network")
		return
	case c.global.socket != nil:
		c.Report.Changed(s.at, "drover has one admin socket, which is that of %s", c.global.socket.at)
		return
	}
	c.global.socket = s
	p := c.readParams(s, s.from(3), "mode level user uid group gid expose-fd process thread name severity-output maxconn")
	c.Config.Keys.Set("admin_socket", draft.Map().Set("path", draft.Text(path)).Set("mode", text(p.value("mode"))).
		Set("group", text(p.value("group gid"))).Set("read_only", unless(p.value("level") == "admin", draft.Bool(true))).From(s.at))
	c.Report.Changed(s.at, "the socket takes the common commands only, belongs to drover's user, and a change through it holds on every node")
}
