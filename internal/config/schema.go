package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Schema is a JSON Schema of draft 7, which editors know best.
type Schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []any              `json:"enum,omitempty"` // JSON's strings, numbers and booleans
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	Properties  map[string]*Schema `json:"properties,omitempty"`
	Patterned   map[string]*Schema `json:"patternProperties,omitempty"`
	Additional  any                `json:"additionalProperties,omitempty"` // false, or a *Schema
	Required    []string           `json:"required,omitempty"`
	Items       *Schema            `json:"items,omitempty"`
	AnyOf       []*Schema          `json:"anyOf,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Definitions map[string]*Schema `json:"definitions,omitempty"`
}

// NewSchema describes the config. It learns the keys and their shapes by trying
// values on the loader, so it cannot fall behind it. The descriptions are the
// rows of the reference, which is Markdown.
func NewSchema(reference string) *Schema {
	e := explorer{tables: referenceTables(reference), within: map[string]string{}, definitions: map[string]*Schema{}}
	s := e.object(nil, observe(nil))
	s.Definitions = e.definitions
	s.Dialect, s.Title, s.Patterned = "http://json-schema.org/draft-07/schema#", "drover.yaml", map[string]*Schema{"^x-": {}}
	return s
}

// explorer walks the loader's keys.
type explorer struct {
	tables []map[string]string
	// within names the maps on the way to where it is, by their keys. A condition holds conditions.
	within      map[string]string
	definitions map[string]*Schema
}

const (
	// maxSchemaDepth ends the walk in lists that hold lists.
	maxSchemaDepth = 12
	// anyKey stands for the keys that users choose. It is a name, and some maps take
	// only HTTP statuses.
	anyKey = "503"
)

// define describes a map with fixed keys once, whether it stands alone or in a list,
// and returns a reference to that.
func (e explorer) define(path []step, seen sightings) *Schema {
	keys := strings.Join(seen.keys, " ")
	name, recursive := e.within[keys]
	if !recursive {
		for _, s := range path {
			if !s.item && s.key != anyKey {
				name = strings.TrimPrefix(name+"."+s.key, ".")
			}
		}
		e.within[keys] = name
		if e.definitions[name] == nil {
			e.definitions[name] = e.object(path, seen)
		}
		delete(e.within, keys)
	}
	return &Schema{Ref: "#/definitions/" + name}
}

func (e explorer) schemaAt(path []step) *Schema {
	if len(path) > maxSchemaDepth {
		return &Schema{}
	}
	seen := observe(path)
	var forms []*Schema
	if len(seen.keys) > 0 {
		forms = append(forms, e.define(path, seen))
	} else if seen.object {
		forms = append(forms, &Schema{Type: []string{"object"}, Additional: e.schemaAt(append(slices.Clip(path), step{key: anyKey}))})
	}
	forms = append(forms, seen.scalars()...)
	if seen.list {
		forms = append(forms, &Schema{Type: []string{"array"}, Items: e.schemaAt(append(slices.Clip(path), step{item: true}))})
	}
	if seen.null {
		forms = append(forms, &Schema{Type: []string{"null"}})
	}
	if len(forms) == 1 && forms[0].Ref == "" { // beside $ref, a description would be ignored
		return forms[0]
	}
	return &Schema{AnyOf: forms} // with none, anything goes
}

func (e explorer) object(path []step, seen sightings) *Schema {
	s := &Schema{Type: []string{"object"}, Properties: map[string]*Schema{}, Additional: false}
	for _, key := range seen.keys {
		s.Properties[key] = e.schemaAt(append(slices.Clip(path), step{key: key, siblings: seen.keys}))
		s.Properties[key].Description = e.describe(key, seen.keys)
	}
	s.Required = alwaysRequired(path, seen)
	return s
}

// scalars lists the forms of a plain value. The loader reads each as text, so a
// number may be in quotes and a word in any letter case.
func (s sightings) scalars() (forms []*Schema) {
	words := s.words
	if s.boolean {
		words = append([]string{"true", "false", "yes", "no", "on", "off"}, words...)
	}
	if len(words) > 0 {
		choices, patterns := &Schema{}, []string{}
		for _, word := range words {
			patterns = append(patterns, anyCase(word))
			if truth, isSwitch := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[word]; isSwitch {
				choices.allow(truth) // as YAML may read it
			} else if number, err := strconv.ParseFloat(word, 64); err == nil {
				choices.allow(number)
			}
			if !slices.Contains([]string{"true", "false", "yes", "no", "on"}, word) && (word != "off" || !s.boolean) {
				choices.allow(word)
			}
		}
		forms = append(forms, choices, &Schema{Type: []string{"string"}, Pattern: "^(" + strings.Join(patterns, "|") + ")$"})
	}
	if s.text {
		return append(forms, &Schema{Type: []string{"string", "number", "boolean"}})
	}
	if s.duration {
		forms = append(forms, &Schema{Type: []string{"string", "integer"}, Pattern: `^\s*(0|[0-9.]+\s*[A-Za-zµμ].*)\s*$`, Minimum: new(0), Maximum: new(0)})
	}
	if s.integer {
		forms = append(forms, &Schema{Type: []string{"integer", "string"}, Pattern: `^\s*[+-]?[0-9]+\s*$`, Minimum: &s.low, Maximum: &s.high})
	}
	return forms
}

func (s *Schema) allow(value any) {
	if !slices.Contains(s.Enum, value) {
		s.Enum = append(s.Enum, value)
	}
}

// anyCase is a pattern for word, as a schema's patterns have no flags.
func anyCase(word string) string {
	return regexp.MustCompile("[a-z]").ReplaceAllStringFunc(regexp.QuoteMeta(word), func(letter string) string {
		return "[" + letter + strings.ToUpper(letter) + "]"
	})
}

// referenceTables reads the description of each key. Tables under one heading that
// do not repeat a key count as one.
func referenceTables(page string) []map[string]string {
	link := regexp.MustCompile(`\[([^\]]*)\]\([^)]*\)`)
	tables, columns := []map[string]string{{}}, []string{}
	for line := range strings.Lines(page) {
		cells := strings.Split(strings.Trim(link.ReplaceAllString(line, "$1"), "|\r\n"), "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		key := strings.Trim(cells[0], "`")
		if _, repeated := tables[len(tables)-1][key]; repeated || strings.HasPrefix(line, "#") {
			tables = append(tables, map[string]string{})
		}
		if cells[0] == "Key" {
			columns = cells
		}
		if !strings.HasPrefix(line, "| `") || len(cells) != len(columns) {
			continue
		}
		var meaning, rest string
		for i, cell := range cells {
			switch {
			case columns[i] == "Meaning":
				meaning = cell
			case i == 0, cell == "", columns[i] == "In", columns[i] == "Under":
			case columns[i] == "Default" && cell == "required":
				rest += " Required."
			default:
				rest += " " + columns[i] + ": " + cell + "."
			}
		}
		tables[len(tables)-1][key] = strings.TrimSpace(meaning + rest)
	}
	return tables
}

// describe takes a key's row from the table that is most like its map.
func (e explorer) describe(key string, siblings []string) (description string) {
	best := 0.0
	for _, table := range e.tables {
		shared := len(slices.DeleteFunc(slices.Clone(siblings), func(k string) bool { return table[k] == "" }))
		if likeness := float64(shared) + 1/float64(len(table)+1); table[key] != "" && likeness > best {
			best, description = likeness, table[key]
		}
	}
	return description
}
