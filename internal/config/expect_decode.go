package config

import (
	"encoding/hex"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	maxSteps    = 16
	maxStepSize = 4096
)

// expectations reads what a check sends and expects, beyond its kind's own.
func (c *checkFields) expectations(f *fields, only func(value, ...string) value) {
	methodAt, bodyAt := only(f.get("method"), "http", "https"), only(f.get("body"), "http", "https")
	if methodAt.given() {
		c.Method = choice(methodAt, http.MethodGet, http.MethodHead, http.MethodOptions)
	}
	c.Status = only(f.get("status"), "http", "https").statusRanges()
	if c.Body = bodyAt.payload(); c.Body != "" && c.Method == http.MethodHead {
		bodyAt.errorf("the answer to HEAD has no body; leave out method")
	}
	const sum = "an MD5 sum of 32 hexadecimal digits"
	sumAt := only(f.get("body_md5"), "http", "https")
	if text, ok := sumAt.scalar(sum); ok {
		if _, err := hex.DecodeString(text); err != nil || len(text) != 32 {
			sumAt.mismatch(sum)
		} else if c.Body != "" || c.Method == http.MethodHead {
			sumAt.errorf("is about the whole body; leave out body and the method HEAD")
		}
		c.BodyMD5 = strings.ToLower(text)
	}
	stepsAt := only(f.get("steps"), "tcp", "tls", "udp")
	for _, item := range stepsAt.atLeastOne("step") {
		c.Steps = append(c.Steps, item.step())
	}
	if len(c.Steps) > maxSteps {
		stepsAt.errorf("has more than %d steps", maxSteps)
	}
	if c.Kind == CheckUDP && len(c.Steps) > 0 && c.Steps[0].Send == "" {
		stepsAt.errorf("a UDP server speaks only when asked, so the first step must send")
	}
}

func (v value) step() Step {
	f := v.fields(`a map such as {send: "PING\r\n", expect: "+PONG"}`)
	s := Step{
		Send:   textOrHex(f.get("send"), f.get("send_hex")),
		Expect: textOrHex(f.get("expect"), f.get("expect_hex")),
	}
	if f.done() && len(f.values) == 0 {
		v.errorf("needs the key send or expect")
	}
	return s
}

func textOrHex(text, digits value) string {
	if !digits.given() {
		return text.payload()
	}
	if text.given() {
		digits.errorf("the step already has %s; keep one", text.key)
	}
	written := digits.payload()
	data, err := hex.DecodeString(strings.Join(strings.Fields(written), ""))
	if written != "" && (err != nil || len(data) == 0) {
		digits.mismatch(`pairs of hexadecimal digits, such as "0d 0a"`)
	}
	return string(data)
}

// payload is text in which every byte counts, spaces and line ends too.
func (v value) payload() string {
	switch {
	case !v.is(scalarNode):
		v.mismatch("text, in quotes if need be")
	case v.node.text == "":
		v.errorf("is empty; expected text")
	case len(v.node.text) > maxStepSize:
		v.errorf("is longer than %d bytes", maxStepSize)
	default:
		return v.node.text
	}
	return ""
}

func (v value) statusRanges() (ranges []StatusRange) {
	const want = "a status from 200 to 599, or a range such as 200-299 or 2xx"
	for _, item := range v.atLeastOne("status") {
		text, ok := item.scalar(want)
		if !ok {
			continue
		}
		if class, isClass := strings.CutSuffix(strings.ToLower(text), "xx"); isClass {
			text = class + "00-" + class + "99"
		}
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		low, _ := strconv.Atoi(strings.TrimSpace(first)) // 0 is out of range
		high, _ := strconv.Atoi(strings.TrimSpace(last))
		if low < 200 || high > 599 || low > high {
			item.mismatch(want)
			continue
		}
		ranges = append(ranges, StatusRange{low, high})
	}
	return ranges
}

// readQuestion reads the name that a dns check asks for, if any.
func (c *checkFields) readQuestion() {
	const want = "true, or a name that each backend must find"
	if t := c.target; !t.is(nullNode) && !slices.ContainsFunc([]string{"true", "yes", "on"}, t.isWord) {
		c.Question = t.text(want, func(name string) bool { return isHostName(name) && !t.isWord("false") })
	}
}

func (c *checkFields) readUser() {
	const want = "the name of a database user that has no password"
	c.User = c.target.text(want, func(user string) bool { return len(user) <= 128 && !strings.ContainsRune(user, 0) })
}
