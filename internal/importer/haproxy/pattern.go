package haproxy

import (
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"drover/internal/escape"
)

// compare makes the test of a sample against patterns, by the sample's method.
func (s sample) compare(patterns []string, fold bool) (c cond, err error) {
	if i := slices.IndexFunc(patterns, func(p string) bool { return !utf8.ValidString(p) }); i >= 0 {
		return c, fmt.Errorf("the pattern %s is not text", escape.Quote(patterns[i]))
	}
	switch {
	case s.missing:
		return never(), nil
	case s.fact == "":
		return s.compareFlag(patterns)
	case s.method == "found":
		return present(s.fact), nil
	case s.method == "int":
		return compareNumbers(s.fact, patterns)
	case s.method == "ip":
		return compareAddresses(s.fact, patterns)
	}
	if s.lower && !fold && s.method != "reg" {
		patterns = slices.DeleteFunc(slices.Clone(patterns), func(p string) bool { return p != strings.ToLower(p) })
	}
	switch s.method {
	case "str", "beg", "end", "sub":
		c = test(s.fact, map[string]string{"str": "is", "beg": "prefix", "end": "suffix", "sub": "contains"}[s.method], patterns...)
		if slices.Contains(patterns, "") && !strings.Contains(s.fact, ".") {
			return c, fmt.Errorf("drover takes an empty %s for none", s.fact)
		}
	case "dom":
		c = test(s.fact, "regex", delimited(patterns, "/?.:")...)
	case "dir":
		c = test(s.fact, "regex", delimited(patterns, "/?")...)
	case "reg":
		for _, pattern := range patterns {
			if err := checkRegex(pattern); err != nil {
				return c, err
			}
		}
		c = test(s.fact, "regex", patterns...)
	default:
		return c, fmt.Errorf("drover cannot match by %s here", escape.Quote(s.method))
	}
	c.fold = c.op == opTest && (fold || s.lower)
	return c, nil
}

func checkRegex(pattern string) error {
	if _, err := regexp.Compile(pattern); err != nil {
		return fmt.Errorf("%s is not in RE2's syntax, which has no lookaround and no backreference", escape.Quote(pattern))
	}
	return nil
}

// delimited matches each word between delimiters or the ends.
func delimited(words []string, delimiters string) (patterns []string) {
	for _, word := range words {
		patterns = append(patterns, fmt.Sprintf("(^|[%s])%s([%[1]s]|$)", delimiters, regexp.QuoteMeta(strings.Trim(word, delimiters))))
	}
	return patterns
}

// compareFlag is for a sample of which drover knows only whether it is zero.
func (s sample) compareFlag(patterns []string) (cond, error) {
	spelt := strings.Join(patterns, " ")
	switch {
	case s.method == "bool" && spelt == "", slices.Contains(s.yes, s.method+" "+strings.ToLower(spelt)):
		return s.holds, nil
	case slices.Contains(s.no, s.method+" "+spelt):
		return not(s.holds), nil
	}
	return cond{}, fmt.Errorf("drover cannot compare this sample with %s", escape.Quote(spelt))
}

// compareNumbers reads numbers, ranges and operators (section 7.1.2).
func compareNumbers(fact string, patterns []string) (cond, error) {
	var ranges []cond
	operator := "eq"
	for _, pattern := range patterns {
		if among(pattern, "eq ge gt le lt") {
			operator = pattern
			continue
		}
		first, last, isRange := strings.Cut(strings.Replace(pattern, "-", ":", 1), ":")
		if !isRange {
			last = first
		}
		if strings.Trim(first+last, "0123456789") != "" || first+last == "" || len(first) > 15 || len(last) > 15 {
			return cond{}, fmt.Errorf("%s is not a number", escape.Quote(pattern))
		}
		low, _ := strconv.Atoi(first) // empty is 0
		high, err := strconv.Atoi(last)
		if err != nil {
			high = math.MaxInt
		}
		switch operator {
		case "ge":
			high = math.MaxInt
		case "gt":
			low, high = low+1, math.MaxInt
		case "le":
			low = 0
		case "lt":
			low, high = 0, high-1
		}
		if low == high {
			ranges = append(ranges, test(fact, "is", strconv.Itoa(low)))
		} else {
			ranges = append(ranges, between(fact, low, high))
		}
	}
	return or(ranges...), nil
}

func compareAddresses(fact string, patterns []string) (cond, error) {
	var subnets []string
	for _, pattern := range patterns {
		subnet, ok := parseSubnet(pattern)
		switch {
		case !ok:
			return cond{}, fmt.Errorf("%s is not an IP or a subnet, and the import looks up no names", escape.Quote(pattern))
		case subnet.IsSingleIP():
			subnets = append(subnets, subnet.Addr().String())
		default:
			subnets = append(subnets, subnet.String())
		}
	}
	return test(fact, "in", subnets...), nil
}

// parseSubnet also takes a dotted mask.
func parseSubnet(text string) (netip.Prefix, bool) {
	address, mask, masked := strings.Cut(text, "/")
	if address == "localhost" {
		address = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(address)
	size := ip.BitLen()
	if dotted, maskErr := netip.ParseAddr(mask); maskErr == nil && dotted.Is4() {
		b := dotted.As4()
		word := uint32(b[0])<<24 | uint32(b[1])<<16 | uint32(b[2])<<8 | uint32(b[3])
		if size = bits.OnesCount32(word); bits.LeadingZeros32(^word) != size {
			return netip.Prefix{}, false
		}
	} else if masked && err == nil {
		size, err = strconv.Atoi(mask)
	}
	if ip.Is4In6() && size >= 96 {
		ip, size = ip.Unmap(), size-96
	}
	subnet := netip.PrefixFrom(ip, size).Masked()
	return subnet, err == nil && subnet.IsValid()
}
