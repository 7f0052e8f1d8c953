// Package fleet imports fleet's units: systemd services with a section [X-Fleet].
package fleet

import (
	"regexp"
	"slices"
	"strconv"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

var telling = regexp.MustCompile(`^\s*(\[(Unit|Service|X-Fleet|Install|Timer|Socket|Mount)\]$|ExecStart\w*\s*=)`)

// Score counts the lines that only units have.
func Score(f *source.File) (score int) {
	for _, line := range f.Lines {
		if telling.MatchString(line) {
			score++
		}
	}
	return score
}

// service is a unit on its way to being a service.
type service struct {
	*unit
	name      string
	instances []string // that were given as files of their own
	report    *report.Report
	refused   bool // it is left out

	program
	placement
}

// Convert makes a service of each unit, and one of a template with its instances.
func Convert(imp *draft.Import, files []*source.File) error {
	var services []*service
	for _, f := range files {
		u, err := parse(f)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(services, func(s *service) bool { return s.sameTemplate(u) })
		if i < 0 {
			i, services = len(services), append(services, &service{unit: u, report: imp.Report})
		}
		if _, err := strconv.Atoi(u.instance); err == nil {
			services[i].instances = append(services[i].instances, u.instance)
			u.instance = ""
		}
	}
	taken := map[string]bool{}
	for _, s := range services {
		name := s.prefix
		if s.instance != "" {
			name += "-" + s.instance
		}
		s.name = draft.FreeName(name, func(name string) bool { return taken[lower(name)] })
		taken[lower(s.name)] = true
		s.read()
	}
	keys := map[*service]*draft.Node{}
	for _, s := range services {
		keys[s] = s.programKeys()
	}
	kept := slices.DeleteFunc(slices.Clone(services), func(s *service) bool { return s.refused })
	for _, s := range services {
		all := s.placementKeys(kept).Merge(keys[s])
		if !s.refused {
			imp.Config.Services = append(imp.Config.Services, &draft.Entry{Name: s.name, From: source.Pos{File: s.file}, Comment: s.description, Keys: all})
		}
	}
	return nil
}

// sameTemplate reports whether u is the same text under another number, or under none.
func (s *service) sameTemplate(u *unit) bool {
	_, err := strconv.Atoi(u.instance)
	return s.template && u.template && s.prefix == u.prefix && s.instance == "" && (err == nil || u.instance == "") &&
		slices.EqualFunc(s.settings, u.settings, func(a, b setting) bool { return a.section == b.section && a.key == b.key && a.value == b.value })
}

func (s *service) read() {
	if slices.Contains([]string{".timer", ".socket", ".mount", ".automount", ".path", ".device", ".target", ".swap"}, s.suffix) {
		s.report.Unsupported(source.Pos{File: s.file}, "drover runs services, and has no %s units", s.suffix[1:])
		s.refused, s.settings = true, nil
	}
	for _, set := range s.settings {
		s.report.Expect(set.at, set.key)
		rule, known := rules.Find(set.key)
		switch {
		case set.section == "X-Fleet":
			s.readPlacement(set)
		case set.section == "Install":
			s.report.NotNeeded(set.at, "fleet ignores [Install] too")
		case set.section == "Unit" && s.readUnit(set), set.section == "Service" && s.readService(set):
		case known && rule.Kind == report.Error:
			s.report.Guard(set.at, "the service "+escape.Quote(s.name), "%s", rule.Why)
			s.refused = true
		case known:
			s.report.Add(set.at, rule.Kind, rule.Why)
		}
	}
}

var rules = report.Rules{
	report.NewRule(report.NotNeeded, "it is only information", `Documentation SyslogIdentifier X-\S+`),
	report.NewRule(report.NotNeeded, "drover needs no word from a process to know that it runs", `NotifyAccess PIDFile GuessMainPID BusName`),
	report.NewRule(report.NotNeeded, "drover sets no limit on the time that a start takes", `TimeoutStartSec`),
	report.NewRule(report.NotNeeded, "drover replaces a replica, and never reloads one", `ExecReload`),
	report.NewRule(report.Changed, "drover starts an ended replica again without end, after a pause that grows from 250 ms to 30 s",
		`RestartSec StartLimit\w+ SuccessExitStatus Restart(Prevent|Force)ExitStatus`),
	report.NewRule(report.Changed, "drover sends SIGTERM to all of a replica's processes, and then SIGKILL", `KillMode KillSignal SendSIG\w+`),
	report.NewRule(report.Changed, "drover keeps the output itself; `drover logs` shows it", `Standard(Output|Error) Syslog\w+`),
	report.NewRule(report.Changed, "a replica inherits this from drover, so set it in drover's own unit",
		`Limit[A-Z]+ Nice OOMScoreAdjust UMask TasksMax Slice Delegate \w+Accounting`),
	report.NewRule(report.Changed, "drover orders nothing; a replica that fails for want of another is started again",
		`After Before Wants Requires Requisite BindsTo BindTo PartOf DefaultDependencies RequiresMountsFor`),
	report.NewRule(report.Error, "drover has no such sandbox",
		`Private\w+ Protect\w+ Restrict\w+ NoNewPrivileges CapabilityBoundingSet SystemCall\w+ IPAddress\w+ DynamicUser Root(Directory|Image)
		(ReadOnly|Inaccessible)\w+ Device(Allow|Policy) SELinuxContext AppArmorProfile SecureBits MemoryDenyWriteExecute LockPersonality`),
}
