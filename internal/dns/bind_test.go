package dns

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
	"drover/internal/lab/labtest"
)

func TestOwnZonesAnswerAsInBIND(t *testing.T) {
	t.Parallel()
	dir, err := filepath.Abs("testdata")
	must(t, err)
	zones := map[string]string{"syntax.example.": "syntax.zone", "lookup.example.": "lookup.zone", "old.example.": "old.zone"}
	if loaded, _ := compareWithBIND(t, dir, zones); loaded != len(zones) {
		t.Errorf("BIND loads %d of %d zones", loaded, len(zones))
	}
}

func TestCorpusZonesAnswerAsInBIND(t *testing.T) {
	t.Parallel()
	labtest.Need(t, "named")
	dirs, err := filepath.Glob(filepath.Join(corpus(t, "bind"), "*"))
	must(t, err)
	found, loaded, asked := 0, 0, 0
	for _, dir := range append(dirs, corpus(t, "reference/origin-three-masters")) {
		for _, zones := range zonesIn(t, dir) {
			t.Run(filepath.Base(dir), func(t *testing.T) {
				n, queries := compareWithBIND(t, dir, zones)
				found, loaded, asked = found+len(zones), loaded+n, asked+queries
			})
		}
	}
	t.Logf("BIND loads %d of %d zones; compared %d replies", loaded, found, asked)
	if loaded == 0 {
		t.Error("compared nothing")
	}
}

// zonesIn reads which file is which zone. Two views of one zone go to separate maps.
func zonesIn(t *testing.T, dir string) (batches []map[string]string) {
	statement := regexp.MustCompile(`(?s)zone\s+"([^"]+)"[^{]*\{(?:[^{}]|\{[^{}]*\})*?file\s+"([^"]+)"`)
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		for _, m := range statement.FindAllStringSubmatch(string(text), -1) {
			apex, name := dns.CanonicalName(m[1]), filepath.Base(m[2])
			if apex == "." || !slices.Contains(files, filepath.Join(dir, name)) {
				continue // root hints, or a file that was not published
			}
			i := slices.IndexFunc(batches, func(b map[string]string) bool { return b[apex] == "" })
			if i < 0 {
				i, batches = len(batches), append(batches, map[string]string{})
			}
			batches[i][apex] = name
		}
	}
	return batches
}

// startBIND serves the zones from a sealed host, and connects to it.
func startBIND(t *testing.T, files map[string][]byte, zones map[string]string) func() *dns.Conn {
	host := labtest.New(t).AddHost("bind")
	var conf string
	for apex, file := range zones {
		conf += fmt.Sprintf("zone %q { type primary; file %q; };\n", apex, file)
	}
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(host.Dir(), name), data, 0o644))
	}
	return runBIND(t, host, "recursion no; allow-transfer { any; };", conf)
}

func runBIND(t *testing.T, host *labtest.Host, options, zones string) func() *dns.Conn {
	conf := fmt.Sprintf(`controls {};
options { directory %q; pid-file none; session-keyfile none; listen-on { 127.0.0.1; }; listen-on-v6 { none; };
  dnssec-validation no; notify no; %s };
%s`, host.Dir(), options, zones)
	path := filepath.Join(host.Dir(), "test.conf")
	must(t, os.WriteFile(path, []byte(conf), 0o644))
	named := host.Start("named", "-g", "-n", "1", "-c", path)
	labtest.Eventually(t, "BIND to load its zones", func() bool { return strings.Contains(named.Log(), " running\n") })
	return func() *dns.Conn {
		conn, err := host.Dial(context.Background(), "tcp", "127.0.0.1:53")
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return &dns.Conn{Conn: conn}
	}
}

// compareWithBIND takes the names and types from BIND's transfer, so that a
// record which drover loses is still asked for.
func compareWithBIND(t *testing.T, dir string, zones map[string]string) (loaded, asked int) {
	files := map[string][]byte{}
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		if !e.IsDir() {
			files[e.Name()], err = os.ReadFile(filepath.Join(dir, e.Name()))
			must(t, err)
		}
	}
	dialBIND := startBIND(t, files, zones)
	keys, records := "zones:\n", map[string][]dns.RR{}
	for apex, file := range zones {
		if records[apex], err = transfer(dialBIND(), "", apex); err != nil {
			t.Logf("BIND does not load %s from %s", apex, file)
			delete(records, apex)
			continue
		}
		keys += fmt.Sprintf("  %s: {file: %q, transfer: 127.0.0.1}\n", apex, file)
	}
	r := newRig(t)
	r.apply(keys, files)
	bind, client := dialBIND(), dns.Client{Net: "tcp", Timeout: patience}
	for apex, theirs := range records {
		ours, err := transfer(nil, r.addr.String(), apex)
		must(t, err)
		if !slices.Equal(lines(ours), lines(theirs)) {
			t.Errorf("the transfer of %s differs:\n got %s\nwant %s", apex, strings.Join(lines(ours), "\n"), strings.Join(lines(theirs), "\n"))
		}
		names, kinds := questionsAbout(apex, theirs)
		for _, name := range names {
			for _, kind := range kinds {
				query := &dns.Msg{Question: []dns.Question{{Name: name, Qtype: kind, Qclass: dns.ClassINET}}}
				want, _, err := client.ExchangeWithConn(query, bind)
				must(t, err)
				got := r.exchange("udp", query.SetEdns0(1232, false))
				if want.Rcode == dns.RcodeServerFailure { // how far a loop is followed is free
					got.Answer, want.Answer = nil, nil
				}
				referral := !want.Authoritative && len(want.Ns) > 0
				asked++
				if !agree(got, want) || referral && !slices.Equal(lines(got.Extra), lines(want.Extra)) {
					t.Errorf("got:\n%v\nBIND:\n%v", got, want)
				}
			}
		}
	}
	return len(records), asked
}

// questionsAbout lists each name, those above it, absent ones below and beside
// it, and each type in the zone along with the common ones.
func questionsAbout(apex string, records []dns.RR) ([]string, []uint16) {
	names := map[string]bool{}
	kinds := []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeNS, dns.TypeSOA, dns.TypeMX, dns.TypeTXT,
		dns.TypeSRV, dns.TypePTR, dns.TypeDS, dns.TypeHTTPS, dns.TypeANY}
	for _, rr := range records {
		kinds = append(kinds, rr.Header().Rrtype)
		for name := strings.ToLower(rr.Header().Name); zonefile.Within(name, apex); name = zonefile.Parent(name) {
			for _, form := range []string{name, strings.ToUpper(name), "absent." + name, "far.absent." + name, "www." + name} {
				names[form] = true
			}
		}
	}
	slices.Sort(kinds)
	return slices.Sorted(maps.Keys(names)), slices.Compact(kinds)
}

// transfer uses conn, or else connects to the address.
func transfer(conn *dns.Conn, address, apex string) (records []dns.RR, err error) {
	envelopes, err := (&dns.Transfer{Conn: conn, ReadTimeout: patience}).In(new(dns.Msg).SetAxfr(apex), address)
	if err != nil {
		return nil, err
	}
	for e := range envelopes {
		records = append(records, e.RR...)
		if e.Error != nil {
			err = e.Error
		}
	}
	return records, err
}
