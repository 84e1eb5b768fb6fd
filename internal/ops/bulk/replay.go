package bulk

import (
	"context"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops/input"
)

// ReplayRequest says what to send again.
type ReplayRequest struct {
	Sweep
	// Force replays a message as a new generation, so that the inbox does not skip it. It applies to handled
	// messages, and to dead and closed cases, which it supersedes. It requires Topic, Group, and Keys or Since. For
	// a handled message, Since and Until refer to the time of its receipt.
	Force bool `json:"force,omitempty" doc:"Also replays handled messages. Requires topic, group, and keys or since."`
	// Wait waits for the results of the resends and counts them in the report. This uses 8 bytes of memory per
	// case. The wait ends when no result has arrived for TimeoutSeconds, which defaults to one minute.
	Wait           bool    `json:"wait,omitempty" doc:"Waits for the result of each case's first resend."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" minimum:"0" doc:"Stops waiting after this time without a result. The default is 60."`
}

// Replay makes the selected cases due now and renews their attempts. The callback service then resends them. If a
// named key has no case and no receipt, Replay opens a case, provided that a loader or another case can supply the
// message.
//
// After an error, the report says what was done. Replay is safe to repeat, because it skips cases whose replay is
// in progress. To repeat a forced replay safely, set Until to [Report.StartedAt].
func Replay(ctx context.Context, db *msgdb.DB, req ReplayRequest, watch Watch) (Report, error) {
	kind := "replay"
	if req.Force {
		kind = "force"
		switch {
		case req.Topic == "" || req.Group == "":
			return Report{}, input.Invalidf("--force requires --topic and --group, because it delivers handled messages again")
		case req.NeedsCase() || req.CaseSet != "" || req.Keys == nil && req.Since.IsZero():
			return Report{}, input.Invalidf("--force requires keys or --since, " +
				"and cannot select by state, cause, case id, case set or --untouched-since")
		}
	}
	op := &operation{
		db: db, Sweep: req.Sweep, event: cases.Replay, goal: Replayed, judge: req.judge,
		force: req.Force, await: req.Wait && !req.DryRun, watch: watch,
	}
	return op.run(ctx, kind)
}

// judge decides whether to replay one key in one group. For a forced replay, it advances s to the next generation.
func (req ReplayRequest) judge(s *input.KeyState) (Verdict, string) {
	hasLoader := s.Group.Topic.Upstream != ""
	const noSource = "the topic has no upstream and no case has a copy of the body; send it again"
	switch {
	case s.Handled() && !req.Force:
		return AlreadyHandled, ""
	case s.Group.Removed():
		return LeftOut, "its group was removed"
	case s.Case != nil && !s.Handled():
		switch {
		case s.Case.UnderWay:
			return UnderWay, ""
		case s.Case.Outcome == cases.Superseded && !req.Force:
			return LeftOut, "a forced replay has replaced it with a newer generation"
		case s.Case.Ordered() && !s.Case.HasCopy:
			return Refused, "it has an ordering key, and no copy of it has arrived; send it again with the same key, or discard it"
		case !hasLoader && !s.Case.HasCopy:
			return Refused, noSource
		case !req.Force, s.Case.Open(), s.Case.Outcome == cases.Void: // a void key may still be sent for the first time
			return Replayed, ""
		}
		// The inbox may refuse this generation as too old. Only a new generation is certain to be accepted.
		s.Superseded = s.Case
	case s.Blank() && s.Unsent != nil:
		return Refused, "it is a delayed message that is not due yet, or was cancelled"
	case s.Blank() && req.Group == "" && s.Group.NoReceipts:
		return LeftOut, "the group emits no success events, so it may have handled it; name the group to send it there"
	case s.Blank() && req.Group == "" && !s.Group.Expects(s.SentAt):
		return LeftOut, "it was sent before the group was added; name the group to send it there"
	case !hasLoader && !s.Seen:
		return NotFound, "there is no case or receipt, and the topic has no upstream to ask"
	case !hasLoader && (s.Donor == nil || !s.Donor.HasCopy):
		return Refused, noSource + " under a new key"
	}
	// Raise the generation even without a case or receipt: the receipt may be purged while the inbox row remains.
	if req.Force {
		s.Generation, s.Case, s.Receipt = s.Generation+1, nil, nil
	}
	return Replayed, ""
}

// Discard closes the selected cases, so that they are not resent. A replay can undo this within the horizon. After
// an error, the report says what was done. Discard is safe to repeat.
func Discard(ctx context.Context, db *msgdb.DB, req Sweep, watch Watch) (Report, error) {
	op := &operation{db: db, Sweep: req, event: cases.Discard, goal: Discarded, judge: judgeDiscard, watch: watch}
	return op.run(ctx, "discard")
}

// judgeDiscard decides whether to discard one key in one group.
func judgeDiscard(s *input.KeyState) (Verdict, string) {
	switch {
	case s.Handled():
		return AlreadyHandled, ""
	case s.Blank() && !s.Seen:
		return NotFound, "there is no case or receipt"
	case s.Blank():
		return LeftOut, "this group has no case"
	case s.Case.State == cases.Closed:
		return LeftOut, "it is already closed as " + string(s.Case.Outcome)
	}
	return Discarded, ""
}
