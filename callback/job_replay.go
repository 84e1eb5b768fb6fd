package callback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/scheduler"
)

// replayJob does the same as "backstop replay" without --force and --wait.
func (s *Service) replayJob(ctx context.Context, run *scheduler.Run) error {
	filter, err := parseReplay(run.Param)
	if err != nil {
		return badReplayParam(err)
	}
	// A replay only makes cases due, and all replicas then resend them. So one shard is enough.
	if run.Shard > 0 {
		run.Log.Info("skipped, because only shard 0 replays", "replayed", 0)
		run.Idle = true
		return nil
	}

	reported := time.Now()
	by := cmp.Or(input.ByOf(ctx), input.By{Actor: "job:replay"})
	request := bulk.ReplayRequest{Sweep: bulk.Sweep{Filter: filter, By: by}}
	r, err := bulk.Replay(ctx, s.db, request, func(step bulk.Step) {
		if time.Since(reported) > progressEvery {
			run.Log.Info("so far", "seen", step.Done, "of", step.Total)
			reported = time.Now()
		}
	})
	if errors.Is(err, input.ErrInvalid) || errors.Is(err, input.ErrNotFound) {
		return badReplayParam(err)
	}
	for _, e := range r.Examples {
		if e.Why != "" {
			run.Log.Info("for example", "verdict", e.Verdict, "topic", e.Topic, "key", e.Key, "group", e.Group, "why", e.Why)
		}
	}
	run.Log.Info("done", "replayed", r.Replayed, "paused", r.Paused, "under_way", r.UnderWay,
		"already_handled", r.AlreadyHandled, "left_out", r.LeftOut, "refused", r.Refused, "not_found", r.NotFound)
	if err == nil && r.Refused+r.NotFound > 0 {
		return fmt.Errorf("%d replayed, but %d refused and %d not found; the run's log says why", r.Replayed, r.Refused, r.NotFound)
	}
	return err
}

func parseReplay(text string) (input.Filter, error) {
	p, err := parseParam(text, paramFields{"topic": oneValue, "group": oneValue, "keys": manyValues, "state": manyValues})
	if err == nil && p["keys"] == nil && p["state"] == nil {
		err = errors.New("the parameter must have keys or a state")
	}
	return input.Filter{Topic: p.one("topic"), Group: p.one("group"), Keys: p["keys"], States: p["state"]}, err
}

func badReplayParam(cause error) error {
	return fmt.Errorf(`%w; write the parameter as 'topic=orders.paid state=dead' or 'topic=orders.paid keys=1042,"a key, quoted"'`, cause)
}
