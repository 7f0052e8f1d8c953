package services

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/runner"
	"drover/internal/scheduler"
	"drover/internal/wakeup"
)

const (
	// surveyEvery is how soon a data folder that comes or goes is noticed.
	surveyEvery = time.Second
	// reportWithin is how long a command waits to hear of a folder that was only just put in place.
	reportWithin = 2 * idleTick
)

// surveyData looks at this node's data folders. Only one goroutine calls it at a time.
func (s *Services) surveyData() *runner.Survey {
	s.mu.Lock()
	last := s.survey
	s.mu.Unlock()
	next, err := s.runner.SurveyData(last)
	if err != nil {
		s.opts.Log.Debug("the replicas' data cannot be listed", "error", err)
	}
	if reflect.DeepEqual(last, next) {
		return last
	}
	s.mu.Lock()
	s.survey = next
	s.mu.Unlock()
	wakeup.Raise(s.following)
	return next
}

// withhold takes out of wanted the replicas that would run without their data. The caller holds mu.
func (s *Services) withhold(v scheduler.View, cfg *config.Config) {
	var keys []scheduler.Key
	for _, w := range s.wanted {
		if service, _ := cfg.Service(w.Service); service.Data {
			keys = append(keys, scheduler.Key(w.Key))
		}
	}
	reasons := v.Withheld(keys, func(key scheduler.Key) bool {
		return slices.ContainsFunc(s.runner.Replicas(), func(r runner.Replica) bool {
			return r.Key == runner.Key(key) && (r.PID != 0 || r.State == runner.Ready)
		})
	})
	s.withheld = nil
	s.wanted = slices.DeleteFunc(s.wanted, func(w runner.Wanted) bool {
		reason, withheld := reasons[scheduler.Key(w.Key)]
		if withheld {
			s.withheld = append(s.withheld, runner.Replica{Key: w.Key, Fence: w.Fence, State: runner.Waiting, Reason: reason})
		}
		return withheld
	})
}

// Data says where the replicas' data lies.
func (s *Services) Data(ctx context.Context, _ api.None) ([]api.DataFolder, error) {
	v, _, err := s.view(ctx)
	return v.ListData(), err
}

// UseData ties a replica to its folder on a node.
func (s *Services) UseData(ctx context.Context, request api.UseDataRequest) (api.DataInUse, error) {
	for deadline := time.Now().Add(reportWithin); ; {
		v, _, err := s.view(ctx)
		if err != nil {
			return api.DataInUse{}, err
		}
		left, err := s.scheduler.UseData(ctx, v, request.Replica, request.Node)
		if !errors.Is(err, scheduler.ErrNoData) || time.Now().After(deadline) || !wakeup.Sleep(ctx, tick) {
			return api.DataInUse{Abandoned: append([]string{}, left...)}, err
		}
	}
}
