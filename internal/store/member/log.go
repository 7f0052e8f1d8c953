package member

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// zapTo passes etcd's log on at debug level: what matters in it reaches the
// operator as warnings and events, in words. Last words go to standard error,
// where the keeper reads why the process ended.
func zapTo(log *slog.Logger) *zap.Logger { return zap.New(core{log: log}) }

type core struct {
	log    *slog.Logger
	fields []zapcore.Field
}

func (c core) Enabled(level zapcore.Level) bool {
	return level >= zapcore.PanicLevel || (level >= zapcore.InfoLevel && c.log.Enabled(context.Background(), slog.LevelDebug))
}

func (c core) With(fields []zapcore.Field) zapcore.Core {
	return core{c.log, append(fields[:len(fields):len(fields)], c.fields...)}
}

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	details := zapcore.NewMapObjectEncoder()
	for _, field := range c.With(fields).(core).fields {
		field.AddTo(details)
	}
	if entry.Level < zapcore.PanicLevel {
		c.log.Debug("etcd: "+entry.Message, "details", details.Fields)
		return nil
	}
	if cause, ok := details.Fields["error"]; ok {
		entry.Message += fmt.Sprint(": ", cause)
	}
	_, err := fmt.Fprintln(os.Stderr, "fatal error:", entry.Message)
	return err
}

func (core) Sync() error { return nil }
