package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const (
	post    = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
)

func goodRequests() []string {
	return []string{
		"GET /a%20b?x=%zz HTTP/1.1\r\nhOsT:\ta.example:80 \r\nEmpty:\r\nX: caf\xe9\r\n\r\nGET",
		"GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n",
		"OPTIONS * HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n",
		"GET http://b.example:81/p?q HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade, x\r\nX: 1\r\nUpgrade: websocket\r\n\r\n",
		post + "Content-Length: 005\r\nContent-Length: 005\r\n\r\nhelloNEXT",
		chunked + "5\r\nhello\r\n00A;x=\"y\"\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nNEXT",
	}
}

func goodResponses() []string {
	return []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokNEXT",
		"HTTP/1.0 404\r\n\r\nuntil the end",
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\nNEXT",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\nNEXT",
	}
}

func badRequests() map[string]int {
	return map[string]int{
		post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n":          400,
		post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
		post + "Transfer-Encoding: gzip, chunked\r\n\r\n":                         501,
		post + "Transfer-Encoding: chun\u212aed\r\n\r\n":                          501,
		post + "Transfer-Encoding : chunked\r\n\r\n":                              400,
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n":                   400,
		post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n":                   400,

		post + "Content-Length: 1, 1\r\n\r\n":                400,
		post + "Content-Length: +1\r\n\r\n":                  400,
		post + "Content-Length:\r\n\r\n":                     400,
		post + "Content-Length: 9223372036854775808\r\n\r\n": 400,

		post + "A: b\nC: d\r\n\r\n":  400,
		post + "A: b\rC: d\r\n\r\n":  400,
		post + "A: b\r\n\tc\r\n\r\n": 400,
		post + "A: b\x00\r\n\r\n":    400,
		post + ": b\r\n\r\n":         400,
		post + "\n":                  400,
		post + "Host: b\r\n\r\n":     400,

		"GET / HTTP/1.1\r\n\r\n":              400,
		"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n": 400,
		"GET http://u@a/ HTTP/1.0\r\n\r\n":    400,
		"GET  / HTTP/1.0\r\n\r\n":             400,
		"GET /%z HTTP/1.0\r\n\r\n":            400,
		"GET /#x HTTP/1.0\r\n\r\n":            400,
		"GET /\r\n":                           400,
		"\x16\x03\x01":                        400,
		"GET / HTTP/3.0\r\n\r\n":              505,
		"CONNECT a:1 HTTP/1.0\r\n\r\n":        501,

		"GET /" + strings.Repeat("a", MaxHead):                  414,
		post + "A: " + strings.Repeat("a", MaxHead):             431,
		post + strings.Repeat("A: b\r\n", MaxFields) + "\r\n":   431,
		chunked + "0\r\n" + strings.Repeat("A: b\r\n", MaxHead): 431,
		chunked + "1;" + strings.Repeat("a", maxSizeLine):       400,

		chunked + "\r\n":                  400,
		chunked + "-1\r\n":                400,
		chunked + "0x1\r\n":               400,
		chunked + " 1\r\n":                400,
		chunked + "1 1\r\n":               400,
		chunked + "1\na\r\n":              400,
		chunked + "1;\r\r\n":              400,
		chunked + "1\r\nab\r\n":           400,
		chunked + "1\r\na\n":              400,
		chunked + "10000000000000000\r\n": 400,
		chunked + "0\r\nGET /\r\n\r\n":    400,
	}
}

// readBody gives Append the data in pieces of this size.
func readBody(h *Head, data []byte, piece int, unchunk bool) (out, rest []byte, err error) {
	var body Body
	for body.Start(h, unchunk); !body.Ended() && len(data) > 0; {
		n := min(piece, len(data))
		if out, rest, err = body.Append(out, data[:n]); err != nil {
			return out, nil, err
		}
		data = data[n-len(rest):]
	}
	body.Close()
	if !body.Ended() {
		return out, nil, ErrIncomplete
	}
	return out, data, nil
}

func TestAmbiguousRequestsAreRefused(t *testing.T) {
	for text, want := range badRequests() {
		var h Head
		err := h.ParseRequest([]byte(text))
		if err == nil {
			_, _, err = readBody(&h, []byte(text[h.Size:]), 1, false)
		}
		if err == nil || errors.Is(err, ErrIncomplete) || Status(err) != want {
			t.Errorf("%.80q: got %v, want status %d", text, err, want)
		}
	}
}

func TestEveryPrefixOfAGoodHeadIsIncomplete(t *testing.T) {
	for _, text := range slices.Concat(goodRequests(), goodResponses()) {
		var h Head
		parse := h.ParseRequest
		if strings.HasPrefix(text, "HTTP/") {
			parse = func(data []byte) error { return h.ParseResponse(data, false) }
		}
		if err := parse([]byte(text)); err != nil || !agree(t, []byte(text)) {
			t.Fatalf("%q is refused: %v", text, err)
		}
		for n := range h.Size {
			if err := parse([]byte(text[:n])); !errors.Is(err, ErrIncomplete) {
				t.Errorf("%q: got %v", text[:n], err)
			}
		}
	}
}

// reading is what a parser makes of a message.
type reading struct {
	method, host, target string
	status               int
	body, rest           string
}

// standard reads a message with net/http.
func standard(data []byte, response bool) (r reading, header http.Header, err error) {
	in := bufio.NewReaderSize(bytes.NewReader(bytes.TrimPrefix(data, []byte("\r\n"))), 2*MaxHead)
	var body io.Reader
	if response {
		m, err := http.ReadResponse(in, nil)
		if err != nil {
			return r, nil, err
		}
		defer m.Body.Close()
		r.status, header, body = m.StatusCode, m.Header, m.Body
	} else {
		m, err := http.ReadRequest(in)
		if err != nil {
			return r, nil, err
		}
		r.method, r.host, r.target, header, body = m.Method, m.Host, m.RequestURI, m.Header, m.Body
	}
	content, err := io.ReadAll(body)
	rest, _ := io.ReadAll(in)
	r.body, r.rest = string(content), string(rest)
	return r, header, err
}

// agree checks that what this package accepts, net/http reads in the same way: as
// it is passed on, and as it came. It reports whether the message was accepted.
func agree(t *testing.T, data []byte) bool {
	t.Helper()
	var h Head
	response := bytes.HasPrefix(data, []byte("HTTP/"))
	err := h.ParseRequest(data)
	if response {
		err = h.ParseResponse(data, false)
	}
	if err != nil {
		return false
	}
	passed, rest, err := readBody(&h, data[h.Size:], len(data), false)
	trickled, _, trickledErr := readBody(&h, data[h.Size:], 1, false)
	if (err == nil) != (trickledErr == nil) || !bytes.Equal(passed, trickled) {
		t.Fatalf("%q: at once %q, %v; by bytes %q, %v", data, passed, err, trickled, trickledErr)
	}
	target := string(h.Target)
	if _, sent, _ := bytes.Cut(data, []byte(" ")); !response && sent[0] != '/' && sent[0] != '*' {
		target = "" // a URL, which is passed on as a path
	}
	onward, header, onwardErr := standard(slices.Concat(data[:h.Size], passed, rest), response)
	if err != nil {
		if onwardErr == nil {
			t.Fatalf("%q has the fault %v, but passes for whole", data, err)
		}
		return false
	}
	body, _, _ := readBody(&h, data[h.Size:], len(data), true)
	ours := reading{string(h.Method), string(h.Host), target, h.Status, string(body), string(rest)}
	same := func(theirs reading) bool {
		if target == "" {
			theirs.target = ""
		}
		return theirs == ours
	}
	// net/http has rules of its own for URLs' hosts and for announced trailers.
	stricter := !response && target == "" || bytes.Contains(bytes.ToLower(data[:h.Size]), []byte("\ntrailer:"))
	if onwardErr != nil && !stricter || onwardErr == nil && !same(onward) {
		t.Fatalf("%q:\nours      %+v\npassed on %+v, %v", data, ours, onward, onwardErr)
	}
	if direct, _, err := standard(data, response); err == nil && !same(direct) {
		t.Fatalf("%q:\nours     %+v\nnet/http %+v", data, ours, direct)
	}
	for _, f := range h.Fields {
		if f.Kind == Other && !stricter && !slices.Contains(header.Values(string(f.Name())), string(f.Value())) {
			t.Fatalf("%q: net/http lacks the header %q", data, f.Line)
		}
	}
	return true
}

func FuzzAgainstNetHTTP(f *testing.F) {
	for _, text := range slices.Concat(goodRequests(), goodResponses()) {
		f.Add([]byte(text))
	}
	for text := range badRequests() {
		f.Add([]byte(text[:min(len(text), 200)]))
	}
	f.Fuzz(func(t *testing.T, data []byte) { agree(t, data) })
}

func TestMutationsAgainstNetHTTP(t *testing.T) {
	random, seeds := rand.New(rand.NewPCG(1, 2)), slices.Concat(goodRequests(), goodResponses())
	pieces := []string{
		"", "\r\n", "\n", "\r", " ", "\t", ":", ",", ";", "0", "1", "f", "-", "\x00", "\x0b", "\xff", "%", "/", "0\r\n\r\n",
		"Content-Length: 3\r\n", "Transfer-Encoding: chunked\r\n", "Host: b\r\n", "Connection: content-length\r\n",
	}
	accepted := 0
	for range 20_000 {
		data := []byte(seeds[random.IntN(len(seeds))])
		for range 1 + random.IntN(3) {
			at := random.IntN(len(data))
			data = slices.Replace(data, at, at+random.IntN(2), []byte(pieces[random.IntN(len(pieces))])...)
		}
		if agree(t, data) {
			accepted++
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d mutations were accepted, so few were compared", accepted)
	}
}
