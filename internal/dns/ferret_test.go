package dns

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// ferretCase is a case of the Ferret data set on which BIND, Knot, NSD and
// PowerDNS agree.
type ferretCase struct {
	ID                      int
	Zone, Name, Type, Rcode string
	Authoritative           bool
	Answer, Authority       []string
}

func TestFerretCases(t *testing.T) {
	file, err := os.Open(filepath.Join(corpus(t, "dns-ferret"), "cases.jsonl"))
	must(t, err)
	defer file.Close()
	parsed := func(texts []string) (records []dns.RR) {
		for _, text := range texts {
			rr, err := dns.NewRR(text)
			must(t, err)
			records = append(records, rr)
		}
		return records
	}
	r, total, failed := newRig(t), 0, 0
	for cases := json.NewDecoder(file); cases.More(); total++ {
		var c ferretCase
		must(t, cases.Decode(&c))
		apex, _, _ := strings.Cut(c.Zone, " ")
		r.apply(fmt.Sprintf("zones: {%q: {file: zone}}", apex), map[string][]byte{"zone": []byte(c.Zone)})
		for _, recursive := range []bool{false, true} {
			query := question(c.Name + " " + c.Type)
			query.RecursionDesired = recursive
			got := r.exchange("udp", query)
			want := &dns.Msg{Answer: parsed(c.Answer), Ns: parsed(c.Authority)}
			want.Rcode, want.Authoritative = dns.StringToRcode[c.Rcode], c.Authoritative
			if !agree(got, want) {
				failed++
				if failed <= 5 {
					t.Errorf("case %d:\n%s\ngot:\n%v\nwant:\n%v", c.ID, c.Zone, got, want)
				}
				break
			}
		}
	}
	t.Logf("%d of %d cases agree", total-failed, total)
	if total == 0 {
		t.Error("found no case")
	}
}

// agree compares two replies, but for the NS records that some servers add to
// the authority section of a positive answer.
func agree(got, want *dns.Msg) bool {
	optional := len(want.Answer) > 0 && len(got.Ns) == 0 &&
		!slices.ContainsFunc(want.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeNS })
	return got.Rcode == want.Rcode && got.Authoritative == want.Authoritative &&
		slices.Equal(lines(got.Answer), lines(want.Answer)) && (optional || slices.Equal(lines(got.Ns), lines(want.Ns)))
}
