package config

import (
	"strings"
	"testing"
	"time"
)

const beforeJobs = "cluster: lab\nnodes: 3\nsecret_file: s\nservices: {web: {command: x}}\njobs:\n  "

func TestJobDefaultsAndVariables(t *testing.T) {
	cfg, err := parseText(beforeJobs + `dump: {schedule: "0 3 * * *", command: [x, "${JOB} ${RUN} ${ATTEMPT} ${DUE}"]}
  poll: {schedule: "@every 2s", image: poll}`)
	must(t, err)
	dump, poll := cfg.Jobs[0], cfg.Jobs[1]
	if len(cfg.Warnings) > 0 || !dump.Exclusive || dump.Schedule.Zone != time.UTC || dump.LostAfter != time.Minute || poll.LostAfter != 15*time.Second {
		t.Errorf("%+v, with the warnings %v", cfg.Jobs, cfg.Warnings)
	}
}

func TestRefusedJobs(t *testing.T) {
	for job, want := range map[string]string{
		`web: {command: x}`:                                          "a service has this name",
		`a: {schedule: "@daily"}`:                                    "needs the key command",
		`a: {command: x, schedule: "0 3 * *"}`:                       "expected 5 to 6 fields",
		`a: {command: x, schedule: "0 25 * * *"}`:                    "above maximum",
		`a: {command: x, schedule: "0 0 30 2 *"}`:                    "never due",
		`a: {command: x, schedule: "@reboot"}`:                       "unrecognized",
		`a: {command: x, schedule: "@every 1500ms"}`:                 "whole seconds",
		`a: {command: x, schedule: "TZ=Asia/Tokyo 0 3 * * *"}`:       "time_zone",
		`a: {command: x, schedule: "@daily", time_zone: Local}`:      "expected a time zone",
		`a: {command: x, schedule: "@daily", time_zone: Asia/Tokio}`: `did you mean "Asia/Tokyo"`,
		`a: {command: x, exclusive: false}`:                          "unknown key",
		`a: {command: x, port: 80}`:                                  "unknown key",
	} {
		if _, err := parseText(beforeJobs + job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", job, err, want)
		}
	}
}
