package haproxy

import (
	"strings"

	"drover/internal/importer/report"
)

// aliases are the keywords that override each other, and the old spellings.
var aliases = map[string]string{
	"disabled":   "enabled",
	"contimeout": "timeout connect", "clitimeout": "timeout client", "srvtimeout": "timeout server",
	"timeout contimeout": "timeout connect", "timeout clitimeout": "timeout client", "timeout srvtimeout": "timeout server",
	"option httpchk": "check", "option tcp-check": "check", "option ssl-hello-chk": "check", "option mysql-check": "check",
	"option pgsql-check": "check", "option redis-check": "check", "option smtpchk": "check", "option ldap-check": "check",
	"option external-check": "check", "option spop-check": "check",
	"option httpclose": "closing", "option forceclose": "closing", "option http-server-close": "closing",
	"option http-keep-alive": "closing", "option http-tunnel": "closing",
	"option httplog": "log-format", "option tcplog": "log-format", "option httpslog": "log-format",
	"errorloc302": "errorloc", "errorloc303": "errorloc", "transparent": "option transparent",
	"compression algo-res": "compression algo", "compression type-res": "compression type",
}

// isSetting reports whether, of the lines with a keyword, only the last counts.
func isSetting(key string) bool {
	first, second, _ := strings.Cut(key, " ")
	_, remarked := remarks[key]
	switch first {
	case "timeout":
		return remarked || among(second, "connect client server tunnel check queue http-request http-keep-alive")
	case "option":
		return remarked || among(second, "forwardfor originalto allbackups")
	case "stats":
		return among(second, "enable uri realm refresh hide-version show-node show-desc show-legends show-modules scope admin")
	case "compression":
		return among(second, "algo offload")
	case "external-check":
		return second == "command"
	}
	return remarked || among(key, "mode balance maxconn default_backend cookie enabled check closing log-format monitor-uri dispatch")
}

// groupOf names the list that a line belongs to, or is empty.
func groupOf(s *statement) string {
	switch word := s.words[0]; {
	case among(word, `bind acl log use_backend use-server redirect http-request http-response http-after-response http-check
		tcp-check monitor stick capture filter block tcp-response`):
		return word
	case word == "tcp-request":
		return s.keyword()
	case s.keyword() == "stats auth", s.keyword() == "stats http-request", among(s.arg(1), "type type-res") && word == "compression":
		return strings.TrimSuffix(s.keyword(), "-res")
	case among(word, "errorfile errorfiles http-error"):
		return "errorfile"
	case among(word, "reqadd reqdel reqidel reqrep reqirep reqdeny reqideny reqallow reqiallow reqpass reqipass reqtarpit reqitarpit"):
		return "req"
	case among(word, "rspadd rspdel rspidel rsprep rspirep rspdeny rspideny"):
		return "rsp"
	}
	return ""
}

// needlessReason says why a keyword changes nothing that clients see, or is empty.
func needlessReason(key string) string {
	word := strings.TrimPrefix(key, "option ")
	switch {
	case among(word, "redispatch retries"):
		return "drover tries a failed connect again on the other backends"
	case among(word, "tcpka clitcpka srvtcpka"), strings.HasPrefix(word, "clitcpka-"), strings.HasPrefix(word, "srvtcpka-"):
		return "drover always uses TCP keepalive, and drops a dead peer after two minutes"
	case among(word, `dontlognull dontlog-normal log-separate-errors logasap log-health-checks log-format-sd log-tag error-log-format
		unique-id-format contstats socket-stats http-ignore-probes declare log-steps`):
		return "it only shapes HAProxy's log or counters"
	case among(word, "description id guid"):
		return "it only labels the section"
	case among(word, `splice-auto splice-request splice-response tcp-smart-accept tcp-smart-connect http-no-delay backlog bind-process
		fullconn max-keep-alive-queue http-pretend-keepalive independent-streams idle-close-on-response grace
		abortonclose http-use-htx hash-balance-factor`):
		return "it tunes HAProxy's insides"
	case among(word, "load-server-state-from-file server-state-file-name"):
		return "drover keeps backends' health through a reload, and drains through a restart"
	case among(word, "h1-case-adjust-bogus-client h1-case-adjust-bogus-server"):
		return "in HTTP/1, drover keeps the letter case of headers"
	case among(word, "stick-table hash-type dynamic-cookie-key"), key == "timeout tarpit", key == "external-check path":
		return "it acts only through the lines that use it"
	}
	return ""
}

// remark is the verdict on a keyword that drover has no key for.
type remark struct {
	kind     report.Kind // Error if it guards access
	httpOnly bool
	message  string
}

var remarks = map[string]remark{
	"timeout client-fin": {report.Changed, false, "a half-closed connection has the same idle timeout as others"},
	"timeout server-fin": {report.Changed, false, "a half-closed connection has the same idle timeout as others"},
	"timeout client-hs":  {report.Changed, false, "timeouts.header also bounds the handshake"},
	"http-reuse":         {report.Changed, true, "clients share the connections to backends, but for those with NTLM or a PROXY header"},
	"retry-on":           {report.Changed, true, "drover retries any failed connect, and a safe request whose backend broke off; never for a status"},
	"force-persist":      {report.Changed, false, "a client leaves a backend that is down, whatever its cookie"},
	"ignore-persist":     {report.Changed, false, "the sticky cookie counts for every request"},
	"option persist":     {report.Changed, false, "a client leaves a backend that is down, whatever its cookie"},
	"option nolinger":    {report.Changed, false, "connections end in good order, and not with a reset"},

	"option prefer-last-server":                        {report.Changed, true, "each request is balanced anew, but for those with NTLM"},
	"option http-buffer-request":                       {report.Changed, true, "a body goes to the backend as it comes"},
	"option disable-h2-upgrade":                        {report.Changed, true, "clients may speak HTTP/2 without TLS"},
	"option http-use-proxy-header":                     {report.Changed, true, "Proxy-Connection is dropped and not heeded"},
	"option accept-invalid-http-request":               {report.Changed, true, "a malformed request gets 400"},
	"option accept-invalid-http-response":              {report.Changed, true, "a malformed response becomes 502"},
	"option accept-unsafe-violations-in-http-request":  {report.Changed, true, "a malformed request gets 400"},
	"option accept-unsafe-violations-in-http-response": {report.Changed, true, "a malformed response becomes 502"},

	"errorloc":              {report.Unsupported, true, "drover's errors are pages, and not redirects"},
	"unique-id-header":      {report.Unsupported, true, "drover gives requests no ID"},
	"http-send-name-header": {report.Unsupported, true, "drover does not tell a backend its name"},
	"source":                {report.Unsupported, false, "connections to backends come from the node's own address"},
	"email-alert":           {report.Unsupported, false, "drover sends no mail; its webhook can tell of events"},
	"persist":               {report.Unsupported, false, "drover does not read RDP cookies"},
	"appsession":            {report.Unsupported, true, "use `sticky` with `prefix` in its place"},
	"rate-limit":            {report.Unsupported, false, "drover does not limit rates"},

	"option transparent":                 {report.Error, false, "drover is no transparent proxy"},
	"option http_proxy":                  {report.Error, true, "drover is no forward proxy"},
	"option checkcache":                  {report.Error, true, "drover does not block cacheable responses with cookies"},
	"option http-restrict-req-hdr-names": {report.Error, true, "drover takes every valid name of a header"},
	"use-fcgi-app":                       {report.Error, true, "drover does not speak FastCGI"},
	"monitor-net":                        {report.Error, false, "drover would pass these clients to the backends"},
}
