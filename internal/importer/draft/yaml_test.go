package draft

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
)

func TestLayout(t *testing.T) {
	web := Map().Set("listen", Text(":80")).Set("check", Map().Set("http", Text("/")).Set("interval", Duration(90*time.Second))).
		Set("tls", Map()).
		Set("backends", List(Text("192.0.2.1:80").Comment("one"), Map().Set("address", Text("[::1]:80")).Set("weight", Int(2)))).
		Set("routes", List(Map().Set("host", Text("*.example").Comment("two\nlines")).Set("sticky", Bool(true))))
	got := string(Write("Head", Map().Set("cluster", Text("no")).Set("balancers", Map().Set("web", web.Comment("From\x1b here")))).Bytes())
	const want = `# Head
cluster: "no"

balancers:
  # From\x1b here
  web:
    listen: ":80"
    check: {http: /, interval: 90s}
    backends:
      - 192.0.2.1:80 # one
      - {address: "[::1]:80", weight: 2}
    routes:
        # two
        # lines
      - host: "*.example"
        sticky: true
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTextStaysText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "1", " ", ":", ": ", "#", " #", "\n", "\r", "\t", `"`, "'", `\`, "-", "--", "[", "]", "{", "}", ",", "&",
		"*", "!", "|", ">", "%", "@", "`", "~", "null", "yes", "<<", "=", ".", "/", "é", "\u0085", "\u00a0", "\u2028", "\ufeff", "\x1b", "\x7f", "😀"})
	property.Check(t, func(t *rapid.T) {
		var text string
		for _, piece := range rapid.SliceOfN(pieces, 1, 5).Draw(t, "pieces") {
			text += piece
		}
		if rapid.Bool().Draw(t, "as lines") {
			text += "\n" + text + "\n"
		}
		address := Map().Set("ip", Text("192.0.2.1").Comment(text)).Set("notify", Texts("/bin/true", text, "last")).Comment(text)
		doc := Write(text, Map().Set("cluster", Text("c")).Set("nodes", Int(1)).Set("secret_file", Text("s")).
			Set("addresses", Map().Set("a", address)))
		cfg, err := config.Parse(config.Bundle{Main: doc.Bytes()}, "/")
		if err != nil {
			t.Fatalf("%v\n%s", err, doc.Bytes())
		}
		if got := cfg.Addresses[0].Notify[1]; got != text {
			t.Fatalf("%q came back as %q from\n%s", text, got, doc.Bytes())
		}
	})
}
