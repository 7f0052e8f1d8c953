package fleet

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// placement is what [X-Fleet] says.
type placement struct {
	global          bool
	with, conflicts []setting // one for each value
	metadata        map[string][]string
	metadataAt      source.Pos
}

func lower(text string) string { return strings.ToLower(text) }

func truthy(text string) bool {
	return slices.Contains([]string{"true", "yes", "1", "on", "t"}, lower(text))
}

func (s *service) readPlacement(set setting) {
	values := strings.Fields(set.value)
	if words, err := split(set.value); err == nil && strings.Contains(set.value, `"`) {
		values = words
	}
	each := func(list *[]setting) {
		for _, set.value = range values {
			*list = append(*list, set)
		}
	}
	switch set.key {
	case "Global":
		s.global = truthy(set.value)
	case "MachineOf", "X-ConditionMachineOf":
		each(&s.with)
	case "Conflicts", "X-Conflicts":
		each(&s.conflicts)
	case "MachineID", "X-ConditionMachineID", "X-ConditionMachineBootID":
		s.require(set, "machine-id", strings.Trim(set.value, `"`))
	case "MachineMetadata", "X-ConditionMachineMetadata":
		for _, pair := range values {
			if key, value, _ := strings.Cut(pair, "="); key != "" && value != "" && !strings.Contains(value, "=") {
				s.require(set, key, value)
			} else {
				s.report.Changed(set.at, "%s is not KEY=VALUE, so it is dropped, as fleet drops it", escape.Quote(pair))
			}
		}
	case "Replaces":
		s.report.Unsupported(set.at, "no service of drover's pushes another off its node; use `conflicts`")
		return
	default:
		s.report.Unsupported(set.at, "fleet has no such option")
		return
	}
	s.report.Converted(set.at)
}

func (s *service) require(set setting, key, value string) {
	if s.metadata == nil {
		s.metadata, s.metadataAt = map[string][]string{}, set.at
	}
	if value = s.specifiers(value, set.at); strings.Contains(value, "\x00") {
		s.report.Guard(set.at, "the service "+escape.Quote(s.name), "all replicas have one `where`, so import each instance as a file of its own")
		s.refused = true
	} else if !slices.Contains(s.metadata[key], value) {
		s.metadata[key] = append(s.metadata[key], value)
	}
}

// placementKeys needs the services that are kept, as a unit names others by their files.
func (s *service) placementKeys(all []*service) *draft.Node {
	keys := draft.Map().Set("replicas", s.replicas()).Set("where", s.where())
	var with, conflicts []string
	for _, set := range s.conflicts {
		pattern := s.unitPattern(set.value)
		if s.named(pattern) && s.template && s.instance == "" && strings.ContainsAny(set.value, "*?[") {
			keys.Set("max_per", draft.Map().Set("node", draft.Int(1)))
		}
		found := false
		for _, other := range all {
			found = found || other.named(pattern)
			if other != s && other.named(pattern) {
				conflicts = append(conflicts, other.name)
			}
		}
		if name := unitSuffix.ReplaceAllString(pattern, ""); !found && glob.MatchString(name) {
			conflicts = append(conflicts, name) // for when that unit is imported too
		} else if !found {
			s.report.ToDo(set.at, "none of the units matches %s; import them together", escape.Quote(set.value))
		}
	}
	for _, set := range s.with {
		i := slices.IndexFunc(all, func(other *service) bool { return other != s && other.named(s.unitPattern(set.value)) })
		if i < 0 {
			s.report.ToDo(set.at, "%s is not among the services, so this one may run anywhere; import them together", escape.Quote(set.value))
			keys.Get("replicas").Comment("TODO: it belongs beside " + set.value + "; add that service, and name it under `with`.")
			continue
		}
		with = append(with, all[i].name)
		if all[i].template && all[i].instance == "" {
			s.report.Changed(set.at, "a replica goes beside any replica of %s, not beside the one with its own number", all[i].name)
		}
	}
	slices.Sort(conflicts)
	return keys.Set("conflicts", draft.Texts(slices.Compact(conflicts)...)).Set("with", draft.Texts(slices.Compact(with)...))
}

var (
	unitSuffix = regexp.MustCompile(`(@[^@]*|\.service)$`)
	glob       = regexp.MustCompile(`^[A-Za-z0-9*][\w.*?-]*$`)
)

// unitPattern replaces the specifiers that fleet knows. An instance that is not known stands for any.
func (s *service) unitPattern(text string) string {
	instance, name := s.instance, s.prefix
	if s.template && instance == "" {
		instance = "*"
	}
	if s.template {
		name += "@" + instance
	}
	return strings.NewReplacer("%n", name+".service", "%N", name, "%p", s.prefix, "%i", instance).Replace(text)
}

// named reports whether a pattern matches the unit, or for a template an instance of it.
func (s *service) named(pattern string) bool {
	name := s.prefix
	switch prefix, _, found := strings.Cut(pattern, "@"); {
	case s.instance != "":
		name += "@" + s.instance
	case s.template && found:
		pattern, name = prefix+".service", s.prefix
	case s.template:
		name += "@1"
	}
	matched, _ := path.Match(pattern, name+".service") // a bad pattern matches nothing
	return matched
}

func (s *service) replicas() *draft.Node {
	whole := source.Pos{File: s.file}
	switch {
	case s.global:
		return draft.Text("all")
	case !s.template || s.instance != "":
		return draft.Int(1)
	case len(s.instances) > 0:
		s.report.Changed(whole, "the instances %s become replicas, whose numbers count from 0", strings.Join(s.instances, ", "))
		return draft.Int(len(s.instances))
	}
	s.report.ToDo(whole, "a template does not tell how many instances run; set `replicas`, whose numbers count from 0")
	return draft.Int(1).Comment("TODO: how many instances ran?")
}

// where follows fleet, in which several values of one key are alternatives.
func (s *service) where() *draft.Node {
	where := draft.Map()
	for _, key := range slices.Sorted(maps.Keys(s.metadata)) {
		values := s.metadata[key]
		label, value := key, values[0]
		if len(values) > 1 {
			label, value = draft.Name(key+"-"+strings.Join(values, "-or-")), "true"
			s.report.Changed(s.metadataAt, "a selector has no alternatives, so the label %s stands for them", label)
		}
		where.Set(label, draft.Text(value))
		s.report.ToDo(s.metadataAt, "give the nodes in question the label %s, under `labels`", escape.Quote(label+"="+value))
	}
	return where.From(s.metadataAt).Comment("TODO: give nodes these labels.")
}
