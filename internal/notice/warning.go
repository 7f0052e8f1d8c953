package notice

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
)

// Warning is something that an operator should look at, for as long as it lasts.
type Warning struct {
	Code     Code     `json:"code"`
	Message  string   `json:"message"`
	Node     string   `json:"node,omitempty"`    // none: it is about the cluster
	Subject  string   `json:"subject,omitempty"` // such as a service; a cause that has one hides only symptoms with the same
	Severity Severity `json:"severity,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`   // none if the message says what to do
	HiddenBy Code     `json:"hidden_by,omitzero"` // the warning that is its cause
}

// Warn makes a warning. It carries its severity and remedy, for a node that does not know the code.
func (c Code) Warn(format string, args ...any) Warning {
	return Warning{Code: c, Message: fmt.Sprintf(format, args...), Severity: codes[c].severity, Remedy: codes[c].advice()}
}

// Hidden reports whether the warning is the symptom of another.
func (w Warning) Hidden() bool { return w.HiddenBy != Code{} }

// On returns the warning as one about a node.
func (w Warning) On(node string) Warning {
	w.Node = node
	return w
}

// About returns the warning with a subject.
func (w Warning) About(subject string) Warning {
	w.Subject = subject
	return w
}

// Warnings is what a part finds amiss.
type Warnings []Warning

// Add appends a warning.
func (ws *Warnings) Add(code Code, format string, args ...any) {
	*ws = append(*ws, code.Warn(format, args...))
}

// Messages lists those of one code.
func (ws Warnings) Messages(code Code) (messages []string) {
	for _, w := range ws {
		if w.Code == code {
			messages = append(messages, w.Message)
		}
	}
	return messages
}

// Since lists those that are new.
func (ws Warnings) Since(before Warnings) Warnings {
	return slices.DeleteFunc(slices.Clone(ws), func(w Warning) bool { return slices.Contains(before, w) })
}

// Log writes a line for each.
func (ws Warnings) Log(log *slog.Logger) {
	for _, w := range ws {
		log.Warn(w.Message, "code", w.Code)
	}
}

// Explain readies warnings for users: it adds what an older node left out, marks
// the symptoms, and puts the gravest first.
func (ws Warnings) Explain() {
	slices.SortStableFunc(ws, func(a, b Warning) int { return cmp.Compare(a.Code.text, b.Code.text) })
	causes := slices.DeleteFunc(slices.Clone(ws), func(w Warning) bool { return symptoms[w.Code] == nil })
	for i := range ws {
		w := &ws[i]
		if w.Severity == "" {
			w.Severity, w.Remedy = cmp.Or(codes[w.Code].severity, SeverityWarning), codes[w.Code].advice()
		}
		if cause := slices.IndexFunc(causes, w.follows); cause >= 0 {
			w.HiddenBy = causes[cause].Code
		}
	}
	slices.SortStableFunc(ws, func(a, b Warning) int { return a.Severity.Compare(b.Severity) })
}

func (w *Warning) follows(cause Warning) bool {
	return slices.Contains(symptoms[cause.Code], w.Code) &&
		(cause.Node == "" || cause.Node == w.Node) && (cause.Subject == "" || cause.Subject == w.Subject)
}

// Faults holds at most one message for each code. It is replaced, never changed.
type Faults map[Code]string

// With raises a warning, or for nil ends it.
func (f Faults) With(code Code, err error) Faults {
	next := Faults{}
	maps.Copy(next, f)
	delete(next, code)
	if err != nil {
		next[code] = err.Error()
	}
	return next
}

// Warnings lists the faults, by code.
func (f Faults) Warnings() (warnings Warnings) {
	for _, code := range slices.SortedFunc(maps.Keys(f), func(a, b Code) int { return cmp.Compare(a.text, b.text) }) {
		warnings.Add(code, "%s", f[code])
	}
	return warnings
}
