package zonefile

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// That sound files read as in BIND is shown by the tests of internal/dns.

func read(text string) (*Builder, []dns.RR) {
	b := New("lab.example.", 60, &Budget{}, func(name string) (Text, error) {
		switch name {
		case "broken":
			return Text{Place{name, 1}, []byte("\n\nb A 1.2.3")}, nil
		case "self":
			return Text{Place{name, 1}, []byte("$INCLUDE self")}, nil
		case "large":
			return Text{Place{name, 1}, make([]byte, MaxText)}, nil
		}
		return Text{}, errors.New(name + " is missing")
	})
	b.Read(Text{Place{"zone", 1}, []byte(text)})
	return b, b.Finish()
}

func expectOne(t *testing.T, text string, findings []Finding, want string) {
	t.Helper()
	place, words, _ := strings.Cut(want, " ")
	if len(findings) != 1 || findings[0].String() != place || !strings.Contains(findings[0].Message, words) {
		t.Errorf("for %.200q:\n got %#v\nwant %s", text, findings, want)
	}
}

func TestMistakesHaveTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"a A 192.0.2.1\n\nb A 192.0.2.256":     `zone:3 "192.0.2.256" is not valid in this A record`,
		"a A 192.0.2.1\r\nb A 2001:db8::1\r\n": "zone:2 expected IPV4-ADDRESS",
		"a A 192.0.2.1\rb AAAA 192.0.2.1\r":    "zone:2 expected IPV6-ADDRESS",
		"a A":                                  "zone:1 has no data",
		`a A \# 0`:                             "zone:1 has no data",
		"a":                                    "zone:1 expected a record type",
		"a 192.0.2.1":                          `zone:1 expected a record type such as A or CNAME, not "192.0.2.1"`,
		"a IN AA 192.0.2.1":                    `zone:1 not "AA"`,
		"a ANY 1":                              "zone:1 expected a record type",
		"a CH TXT x":                           "zone:1 only the class IN",
		"a MX mail":                            "zone:1 expected MX PREFERENCE NAME",
		"a CAA 0":                              "zone:1 is not valid",
		"\n@ SOA a b (1\n2 3\n4)":              "zone:2 expected SOA SERVER",
		"\n@ SOA a b (1 2 3 4 5\na A 192.0.2.1\n": "zone:2 never closed",
		"a A 192.0.2.1 )":                         "zone:1 not open",
		"a TXT \"open\nb A 192.0.2.1":             "zone:1 quote on this line is never closed",
		"a TXT “curly”":                           "zone:1 typographic quote",
		"a\u00a0A 192.0.2.1":                      "zone:1 U+00A0",
		"a\x00 \x00A\x00":                         "zone:1 UTF-16",
		"# hosts":                                 "zone:1 starts with a semicolon",
		"a A 192.0.2.1 // printer":                "zone:1 starts with a semicolon",
		" A 192.0.2.1":                            "zone:1 has no name",
		"a A 192.0.2.1\n b A 192.0.2.2":           "zone:2 first column",
		"a..b A 192.0.2.1":                        "zone:1 not a DNS name",
		strings.Repeat("a", 64) + " A 192.0.2.1":  "zone:1 not a DNS name",
		"a 1h30 A 192.0.2.1":                      "zone:1 expected a TTL",
		"$TTL 4000000000":                         "zone:1 expected a TTL",
		"$TTL":                                    "zone:1 one time",
		"$ORIGN a.":                               `zone:1 not "$ORIGN"`,
		"\n$INCLUDE absent":                       "zone:2 absent is missing",
		"$INCLUDE broken":                         "broken:3 not valid",
		"$INCLUDE self":                           "self:1 include itself",
		"$INCLUDE large":                          "large:1 limit of 64 MiB",
		"$GENERATE 5-1 h$ A 192.0.2.$":            "zone:1 rising range",
		"$GENERATE 1-5/0 h$ A 192.0.2.$":          "zone:1 rising range",
		"\n$GENERATE 250-260 h$ A 192.0.2.$":      `zone:2 "192.0.2.256"`,
		"$GENERATE 1-2 h${0,2,q} A 192.0.2.$":     "zone:1 ${OFFSET,WIDTH,BASE}",
		"$GENERATE 1-2 h${-5} A 192.0.2.$":        "zone:1 ${OFFSET,WIDTH,BASE}",
		"a A 192.0.2.1\nA CNAME b":                "zone:2 see the A record at zone:1",
		"a CNAME b\na TXT x":                      "zone:2 has a CNAME",
		"a CNAME b\na CNAME c":                    "zone:2 only one CNAME",
		"@ CNAME b.example.":                      "zone:1 cannot be a CNAME",
		"a SOA a b 1 2 3 4 5":                     "zone:1 but this zone is lab.example.",
		"other.example. SOA a b 1 2 3 4 5":        "zone:1 but this zone is lab.example.",
		"* NS a.example.":                         "zone:1 wildcard",
		"a TXT" + strings.Repeat(" text", 20_000): "zone:1 cannot be sent",
	} {
		b, _ := read(text)
		expectOne(t, text, b.Errors, want)
	}
}

func TestRecordsAreLimited(t *testing.T) {
	b := New("lab.example.", 60, &Budget{records: MaxRecords - 10}, nil)
	b.Read(Text{Place{"zone", 1}, []byte("$GENERATE 0-999999999 h$ A 192.0.2.1")})
	expectOne(t, "", b.Errors, "zone:1 limit of 500000 records")
}

func TestSlipsGetAWarning(t *testing.T) {
	for text, want := range map[string]string{
		"a.lab.example A 192.0.2.1":        "zone:1 a.lab.example.lab.example.; is a final dot missing?",
		"lab.example A 192.0.2.1":          "zone:1 final dot",
		"a CNAME b.lab.example":            "zone:1 final dot",
		"a CNAME www.example.org":          "zone:1 does not exist; is a final dot missing?",
		"7 PTR host.example.org":           "zone:1 final dot",
		"@ MX 10 mail.example.org":         "zone:1 final dot",
		"@ SOA ns.lab.example a 1 2 3 4 5": "zone:1 final dot",
		"a CNAME 192.0.2.1":                "zone:1 looks like an IP",
		"a.other.example. A 192.0.2.1":     "zone:1 ignored",
		"bücher A 192.0.2.1":               "zone:1 xn--",
		"a 10 A 192.0.2.1\n 9 A 192.0.2.2": "zone:2 gets 10",
	} {
		b, _ := read(text)
		expectOne(t, text, append(b.Warnings, b.Errors...), want)
	}
	if b, _ := read("a CNAME x.apps\n*.apps A 192.0.2.1\nb CNAME node\nc CNAME x.y.lab.example.\nd CNAME @"); len(b.Warnings) > 0 {
		t.Errorf("a sound zone gets %#v", b.Warnings)
	}
}

func TestDefaultTTLs(t *testing.T) {
	_, records := read("a TXT x\nb 10 TXT x\nc TXT x\n$TTL 20\nd 30 TXT x\ne TXT x")
	var ttls []uint32
	for _, rr := range records {
		ttls = append(ttls, rr.Header().Ttl)
	}
	if want := []uint32{60, 10, 10, 30, 20}; !slices.Equal(ttls, want) {
		t.Errorf("got %v, want %v", ttls, want)
	}
}

const sample = `$TTL 1h
@ IN SOA ns root ( 1 2h 3 ; comment
  4 5 )
  MX 10 mail
$ORIGIN sub
*.a\.b 60 TXT "x ; \"y\"" z
$GENERATE 1-3/2 h${1,2,x} CNAME "n$"
_s._tcp SRV 0 1 2 @
s HTTPS 1 . alpn="h2"
r TYPE999 \# 1 ff
$INCLUDE broken x
`

// checkText holds that whatever is accepted lies in the zone and can be sent,
// and that every finding has a place.
func checkText(t *testing.T, text string) {
	b := New("lab.example.", 60, &Budget{records: MaxRecords - 1000}, func(string) (Text, error) { return Text{}, nil })
	b.Read(Text{Place{"zone", 1}, []byte(text)})
	for _, rr := range b.Finish() {
		if _, err := (&dns.Msg{Answer: []dns.RR{rr}}).Pack(); err != nil || !dns.IsSubDomain("lab.example.", rr.Header().Name) {
			t.Fatalf("%q gives %v: %v", text, rr, err)
		}
	}
	for _, f := range append(b.Errors, b.Warnings...) {
		if f.Line < 1 || f.Line > 1+strings.Count(text, "\n")+strings.Count(text, "\r") {
			t.Fatalf("%q gives %#v", text, f)
		}
	}
}

func TestDamagedFiles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		text := sample
		for range 1 + random.IntN(4) {
			const marks = "\"\\();$@.*{} \n0#"
			at := random.IntN(len(text) - 3)
			text = fmt.Sprintf("%s%c%s", text[:at], marks[random.IntN(len(marks))], text[at+random.IntN(3):])
		}
		checkText(t, text)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(checkText)
}
