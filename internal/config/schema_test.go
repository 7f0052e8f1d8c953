package config

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"drover/docs"
)

var generatedSchema = sync.OnceValue(func() *Schema { return NewSchema(docs.Configuration) })

// validator returns what holds a config to the schema, with another party's code.
func validator(t *testing.T) func(text string) error {
	t.Helper()
	data, err := json.Marshal(generatedSchema())
	must(t, err)
	parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	must(t, err)
	compiler := jsonschema.NewCompiler()
	must(t, compiler.AddResource("drover.json", parsed))
	schema, err := compiler.Compile("drover.json")
	must(t, err)
	return func(text string) error {
		data, err := yaml.YAMLToJSON([]byte(text))
		must(t, err)
		parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		must(t, err)
		return schema.Validate(parsed)
	}
}

func eachSchema(s *Schema, path string, visit func(path, key string, s *Schema)) {
	for key, property := range s.Properties {
		visit(path+"."+key, key, property)
		eachSchema(property, path+"."+key, visit)
	}
	for name, definition := range s.Definitions {
		eachSchema(definition, name, visit)
	}
	inner, _ := s.Additional.(*Schema)
	for _, next := range append(slices.Clip(s.AnyOf), inner, s.Items) {
		if next != nil {
			eachSchema(next, path, visit)
		}
	}
}

func TestSchemaHasAndDescribesEveryKeyOfTheLoader(t *testing.T) {
	known := map[string]bool{}
	eachSchema(generatedSchema(), "", func(path, key string, s *Schema) {
		known[key] = true
		if s.Description == "" {
			t.Errorf("%s has no description", path)
		}
	})
	for _, path := range glob(t, "*.go") {
		for _, match := range regexp.MustCompile(`\.(?:get|require)\("(\w+)"\)`).FindAllStringSubmatch(readText(t, path), -1) {
			if !known[match[1]] {
				t.Errorf("%s reads the key %s, which the schema does not find; add what unlocks it to `settings` in schema_probe.go", path, match[1])
			}
		}
	}
	if got := generatedSchema().Properties["drain_timeout"].Description; !strings.HasPrefix(got, "How long connections may stay") {
		t.Errorf("drain_timeout has a namesake's description: %s", got)
	}
}

const schemaHead = "cluster: lab\nnodes: 3\nsecret_file: secret\n"

func TestSchemaAcceptsEveryExample(t *testing.T) {
	validate := validator(t)
	for _, path := range glob(t, root+"/examples/*.yaml") {
		if err := validate(readText(t, path)); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
	for _, path := range glob(t, root+"/README.md", root+"/docs/*.md") {
		for _, block := range regexp.MustCompile("(?ms)^```yaml\n(.*?)^```").FindAllStringSubmatch(readText(t, path), -1) {
			text := block[1]
			for line := range strings.Lines(schemaHead) {
				if key, _, _ := strings.Cut(line, " "); !strings.Contains("\n"+text, "\n"+key) {
					text += line
				}
			}
			if err := validate(text); err != nil {
				t.Errorf("%s:\n%s%v", path, text, err)
			}
		}
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	validate := validator(t)
	const balancer = `balancers: {b: {listen: ":80", backends: [192.0.2.1:80], `
	for text, sound := range map[string]bool{
		"x-anchors: [1]":                        true,
		"election:":                             true,
		`port: "7000"`:                          true,
		"drain_timeout: 0":                      true,
		"drain_timeout: 1.5 minutes":            true,
		"addresses: {a: [192.0.2.1]}":           true,
		balancer + "balance: Source}}":          true,
		balancer + "share_port: no}}":           true,
		balancer + "check: {tcp: 81}}}":         true,
		balancer + "timeouts: {idle: never}}}":  true,
		balancer + "mode: http, sticky: true}}": true,

		"adresses: {}":                        false,
		"port: 70000":                         false,
		"port: many":                          false,
		"drain_timeout: 30":                   false,
		"election: fast":                      false,
		"election: {heartbeat: [1s]}":         false,
		"addresses: [192.0.2.1]":              false,
		"addresses: {a: {interface: eth0}}":   false,
		"services: {s: {image: i, user: {}}}": false,
		balancer + "balance: fastest}}":       false,
		balancer + "share_port: maybe}}":      false,
		balancer + "check: {htp: /}}}":        false,
		balancer + "mode: http, routes: [{host: a.example, sticky: {cokie: c}}]}}": false,
	} {
		_, loader := Parse(Bundle{Main: []byte(schemaHead + text)}, "/")
		if schema := validate(schemaHead + text); (loader == nil) != sound || (schema == nil) != sound {
			t.Errorf("%s: want sound=%v\nloader: %v\nschema: %v", text, sound, loader, schema)
		}
	}
}
