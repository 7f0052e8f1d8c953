package config

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"drover/internal/escape"
)

// maxPageSize bounds a response that drover makes itself: a slow client may hold
// a copy.
const maxPageSize = 256 << 10

func (v value) errorPages() (pages map[int]Page) {
	for _, e := range v.entries("a map from statuses to files, such as {503: sorry.html}") {
		status, err := strconv.Atoi(e.key)
		if err != nil || status < 400 || status > 599 {
			e.errorf("expected a status from 400 to 599 as the key, not %s", escape.Quote(e.key))
		}
		if pages == nil {
			pages = map[int]Page{}
		}
		pages[status] = e.pageFile(status)
	}
	return pages
}

// respond reads a fixed response. One with only a status has no Headers.
func (v value) respond() *Page {
	if !v.given() {
		return nil
	}
	if !v.is(mapNode) {
		return &Page{Status: v.integer(200, 200, 599)}
	}
	f := v.fields("")
	page := Page{Status: f.get("status").integer(200, 200, 599)}
	switch bodyAt, fileAt := f.get("body"), f.get("file"); {
	case bodyAt.given() && fileAt.given():
		v.errorf("has both body and file; keep one")
	case fileAt.given():
		page = fileAt.pageFile(page.Status)
	case bodyAt.is(scalarNode):
		page.Body, page.Headers = []byte(bodyAt.node.text), []Header{{"Content-Type", Literal("text/plain; charset=utf-8")}}
	default:
		bodyAt.mismatch("text")
	}
	if at := f.get("headers"); at.given() {
		page.Headers = at.pageHeaders(page.Headers)
	}
	f.done()
	return &page
}

// pageHeaders reads headers that replace those of a page with the same names.
func (v value) pageHeaders(headers []Header) []Header {
	headers = append([]Header{}, headers...)
	for _, e := range v.entries("a map from headers to values") {
		if text, ok := e.scalar("the header's value"); ok && e.editable(e.key, true) {
			headers = slices.DeleteFunc(headers, func(h Header) bool { return strings.EqualFold(h.Name, e.key) })
			headers = append(headers, Header{e.key, e.templateIn(text, inRequest)})
		}
	}
	return headers
}

// pageFile reads a whole response, as HAProxy's errorfile holds it, or a bare body.
func (v value) pageFile(status int) Page {
	file := v.file()
	if file == nil {
		return Page{}
	}
	if len(file.Data) > maxPageSize {
		v.errorf("%s %v", file.Path, tooLarge(maxPageSize))
	}
	if text := bytes.TrimLeft(asUTF8(file.Data), " \t\r\n"); bytes.HasPrefix(text, []byte("HTTP/")) {
		page, err := parseErrorFile(text)
		if err != nil {
			v.errorf("%s: %v", file.Path, err)
		}
		return page
	}
	// The system's table of types would differ from node to node.
	kind := http.DetectContentType(file.Data)
	switch strings.ToLower(filepath.Ext(file.Path)) {
	case ".html", ".htm":
		kind = "text/html; charset=utf-8"
	case ".json":
		kind = "application/json"
	}
	return Page{status, []Header{{"Content-Type", Literal(kind)}, {"Cache-Control", Literal("no-cache")}}, file.Data}
}

var statusLine = regexp.MustCompile(`^HTTP/1\.[01][ \t]+([2-5][0-9][0-9])([ \t].*)?$`)

// parseErrorFile leaves out the file's own framing, which editing often spoils.
func parseErrorFile(rest []byte) (Page, error) {
	nextLine := func() string {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\n"))
		return strings.TrimRight(string(line), " \t\r")
	}
	first := nextLine()
	match := statusLine.FindStringSubmatch(first)
	if match == nil {
		return Page{}, fmt.Errorf("expected a first line such as HTTP/1.0 503 Service Unavailable, not %s", escape.Quote(first))
	}
	page := Page{Headers: []Header{}}
	page.Status, _ = strconv.Atoi(match[1]) // three digits
	for line := nextLine(); line != ""; line = nextLine() {
		name, text, ok := strings.Cut(line, ":")
		text = strings.TrimSpace(text)
		switch {
		case !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(text):
			return Page{}, fmt.Errorf("%s is not a header; an empty line must come before the body", escape.Quote(line))
		case strings.EqualFold(name, "transfer-encoding"):
			return Page{}, fmt.Errorf("has %s; write the body as it is", escape.Quote(line))
		case !slices.Contains(framingHeaders(), strings.ToLower(name)):
			page.Headers = append(page.Headers, Header{name, Literal(text)})
		}
	}
	page.Body = rest
	return page, nil
}
