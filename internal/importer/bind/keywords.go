package bind

import (
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/report"
)

var rules = report.Rules{
	report.NewRule(report.NotNeeded, "it concerns only BIND's own files, logs and process",
		`directory logging [a-z-]*-file [a-z-]*-directory session-key\w+ memstatistics zone-statistics statistics-interval querylog
		responselog dnstap\S* fstrm-\S+ coresize datasize stacksize files random-device reserved-sockets reuseport journal max-journal-size
		lmdb-mapsize masterfile-style flush-zones-on-shutdown (automatic-)?interface-(scan|interval) heartbeat-interval cleaning-interval
		(tcp|udp)-(listen-queue|receive-buffer|send-buffer) attach-cache glue-cache message-compression no-case-compress`),
	report.NewRule(report.NotNeeded, "it only defines something for other statements",
		`key masters primaries remote-servers parental-agents tls http key-store`),
	report.NewRule(report.NotNeeded, "it tunes recursion or the validation of DNSSEC, and drover forwards",
		`dnssec-(enable|lookaside|accept-expired) (trusted|managed)-keys trust-anchors?(-telemetry)? validate-except nta-\w+
		disable-(algorithms|ds-digests) max-rsa-exponent-size root-key-sentinel synth-from-dnssec qname-minimization lame-ttl v6-bias
		max-recursion-\w+ max-query-\w+ resolver-\S+ (max-)?clients-per-query fetch\S+ recursive-clients dual-stack-servers
		root-delegation-only request-nsid send-cookie`),
	report.NewRule(report.NotNeeded, "it concerns only secondary or signed zones",
		`allow-notify (alt-)?transfer-source\S* use-alt-transfer-source transfers-(in|per-ns) m(ax|in)-(refresh|retry)-time max-transfer-\w+-in
		request-(ixfr|expire) serial-\S+ multi-master try-tcp-refresh sig-\S+ dnskey-sig-validity dnssec-(dnskey-kskonly|loadkeys-interval)
		update-check-ksk update-quota`),
	report.NewRule(report.NotNeeded, "drover refuses such queries, and so tells nothing about itself", `version hostname server-id`),
	report.NewRule(report.Changed, "drover's cache, limits and form of answers are fixed",
		`m(ax|in)-n?cache-\w+ max-stale-ttl stale-\S+ servfail-ttl prefetch (max|edns|nocookie)-udp-size tcp-clients tcp-\w+-timeout
		minimal-(responses|any) rrset-order sortlist preferred-glue additional-from-\w+ \S*cookie\S* zero-no-soa-ttl\S* max-records\S*
		max-types-per-name max-zone-ttl match-mapped-addresses edns`),
	report.NewRule(report.Changed, "drover has checks of its own for zone files, which `drover check` runs", `check-\S+`),
	report.NewRule(report.Changed, "drover sends no NOTIFY, and only whole zones",
		`also-notify notify\S* startup-notify-rate provide-ixfr ixfr-from-differences max-ixfr-ratio transfer-(format|message-size)
		transfers-out max-transfer-\w+-out`),
	report.NewRule(report.Changed, "the kernel chooses the address and port from which drover asks",
		`query-source(-v6)? (use|avoid)-v[46]-udp-ports dscp`),
	report.NewRule(report.Changed, "drover has no empty zones built in, and forwards such names like any other", `empty-\S+ disable-empty-zone`),
	report.NewRule(report.Changed, "drover is controlled and watched with its own commands", `controls statistics-channels`),
	report.NewRule(report.Changed, "drover has no settings for single servers", `server`),
	report.NewRule(report.Changed, "drover does not validate DNSSEC; it passes on what its forwarders say", `dnssec-validation dnssec-must-be-secure`),
	report.NewRule(report.Changed, "drover never marks a forwarded denial as authoritative", `auth-nxdomain`),
	report.NewRule(report.Unsupported, "drover takes no dynamic updates; change the file and run `drover apply`",
		`allow-update(-forwarding)? update-policy allow-new-zones tkey-\S+`),
	report.NewRule(report.Unsupported, "drover signs no zones", `auto-dnssec dnssec-policy inline-signing`),
	report.NewRule(report.Unsupported, "drover has no rate limit", `rate-limit`),
}

// offByNature matches the switches for what drover never does.
var offByNature = regexp.MustCompile(`^(allow-update(-forwarding)?|allow-new-zones|also-notify|notify|auth-nxdomain|controls|auto-dnssec|` +
	`dnssec-(validation|policy)|inline-signing|empty-zones-enable|provide-ixfr|ixfr-from-differences|filter-aaaa-on-v[46]|dialup)$`)

// other gives the verdict on a statement that needs no conversion. mayGuard says
// that a file included in its place could restrict access.
func (r *reader) other(s *statement, mayGuard bool) {
	off := s.braces && isOnly(s, "none") || slices.Contains([]string{"no", "false", "0", "off", "none"}, strings.ToLower(s.arg(1)))
	rule, known := rules.Find(s.keyword())
	switch {
	case s.keyword() == "include":
		r.include(s, mayGuard)
	case off && offByNature.MatchString(s.keyword()):
		r.report.NotNeeded(s.at, "it turns off what drover never does")
	case known:
		r.report.Add(s.at, rule.Kind, rule.Why)
	case strings.HasPrefix(s.keyword(), "allow-") || strings.HasPrefix(s.keyword(), "deny-") || slices.Contains(settings, s.keyword()):
		r.report.Guard(s.at, "the name server", "not a keyword that the import knows in this place")
		r.closed = true
	}
}

func (r *reader) include(s *statement, mayGuard bool) {
	switch name := s.arg(1); {
	case onlyKeys.MatchString(name) || !s.found && strings.HasSuffix(name, ".key"):
		r.report.NotNeeded(s.at, "drover uses no keys")
	case s.found:
		r.report.Converted(s.at)
	case stockZones.MatchString(name):
		r.report.Changed(s.at, "the distribution's zones, such as localhost, are not served; if you added zones to this file, copy it beside named.conf")
	case mayGuard:
		r.report.Guard(s.at, "the name server", "%s is missing, so copy it beside named.conf; it may hold access lists", escape.Quote(name))
		r.closed = true
	default:
		r.report.Unsupported(s.at, "%s is missing; copy it beside named.conf", escape.Quote(name))
	}
}
