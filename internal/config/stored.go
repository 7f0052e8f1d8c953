package config

import "fmt"

// unsafef reports a setting that an earlier release accepted. It refuses a file.
// A stored revision must still open, so there it is a warning, and is listed in
// Config.Unsafe.
func (v value) unsafef(format string, args ...any) {
	if !v.d.stored {
		v.errorf(format, args...)
		return
	}
	v.warnf(format, args...)
	v.d.cfg.Unsafe = append(v.d.cfg.Unsafe, v.finding(format, args...))
}

// unworkablef is unsafef for a setting that a stored revision runs without.
func (v value) unworkablef(format string, args ...any) {
	v.unsafef(format, args...)
	v.d.cfg.Unworkable = append(v.d.cfg.Unworkable, v.finding(format, args...))
}

func (v value) finding(format string, args ...any) Error {
	return Error{v.d.errs.file, v.at.line, v.at.column, v.path, fmt.Sprintf(format, args...), false}
}
