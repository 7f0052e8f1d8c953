package doctor

import (
	"fmt"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/notice"
)

// The topics, as the list of what has passed names them.
const (
	topicConfig       = "config"
	topicCapabilities = "capabilities"
	topicPorts        = "ports"
	topicDisk         = "disk"
	topicAddresses    = "addresses"
	topicNames        = "names"
	topicPrograms     = "programs"
	topicEngine       = "container engine"
	topicNodes        = "nodes"
	topicPaths        = "paths"
	topicMTU          = "MTU"
	topicClocks       = "clocks"
	topicStatus       = "status"
)

// chart collects what has been checked, and what was found.
type chart struct {
	Checked  []string      `json:"checked"`
	Findings []api.Finding `json:"findings"`
}

func (c *chart) checked(topic string) {
	if !slices.Contains(c.Checked, topic) {
		c.Checked = append(c.Checked, topic)
	}
}

// add returns the finding, to be completed before the next is added.
func (c *chart) add(severity notice.Severity, topic, code, message string) *api.Finding {
	c.Findings = append(c.Findings, api.Finding{Severity: severity, Topic: topic, Code: code, Nodes: []string{}, Message: message})
	return &c.Findings[len(c.Findings)-1]
}

func (c *chart) problem(topic, code, format string, args ...any) *api.Finding {
	return c.add(notice.SeverityProblem, topic, code, fmt.Sprintf(format, args...))
}

func (c *chart) warning(topic, code, format string, args ...any) *api.Finding {
	return c.add(notice.SeverityWarning, topic, code, fmt.Sprintf(format, args...))
}

// merge takes in what a node found on its own machine.
func (c *chart) merge(node string, other chart) {
	for _, topic := range other.Checked {
		c.checked(topic)
	}
	for _, f := range other.Findings {
		f.Nodes = []string{node}
		c.Findings = append(c.Findings, f)
	}
}

// diagnosis says once what several nodes have in common.
func (c *chart) diagnosis(patients []*patient) api.Diagnosis {
	d := api.Diagnosis{Node: patients[0].name, Examined: []string{}, Probed: []string{}, Passed: []string{}, Findings: []api.Finding{}}
	for _, p := range patients {
		if p.exam != nil {
			d.Examined = append(d.Examined, p.name)
		} else {
			d.Probed = append(d.Probed, p.name)
		}
	}
	slices.Sort(d.Examined)
	slices.Sort(d.Probed)
	for _, f := range c.Findings {
		i := slices.IndexFunc(d.Findings, func(g api.Finding) bool {
			return f.Code == g.Code && f.Message == g.Message && f.Advice == g.Advice && slices.Equal(f.Commands, g.Commands)
		})
		if i < 0 {
			d.Findings = append(d.Findings, f)
		} else {
			d.Findings[i].Nodes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Findings[i].Nodes, f.Nodes))))
		}
	}
	slices.SortStableFunc(d.Findings, func(a, b api.Finding) int { return a.Severity.Compare(b.Severity) })
	for _, topic := range c.Checked {
		if !slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Topic == topic }) {
			d.Passed = append(d.Passed, topic)
		}
	}
	return d
}

// and lists words as a sentence does.
func and(words []string) string {
	const most = 8
	if len(words) > most {
		words = append(slices.Clone(words[:most-1]), fmt.Sprint(len(words)-most+1, " more"))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}
