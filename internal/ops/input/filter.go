package input

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	// MaxKeys is the maximum number of keys in one replay or discard.
	MaxKeys = 1_000_000
	// MaxPage is the maximum number of results in a page, and of keys in a search.
	MaxPage = 1000

	// BlankCause stands for the causes that have only white space or invisible characters, as [Filter.Cause].
	BlankCause = "(no text)"

	defaultPage = 100
	anyState    = "all"
)

var stateNames = []string{
	string(cases.Waiting), string(cases.Stuck), string(cases.Dead), string(cases.Closed), string(cases.Handled),
	string(cases.Void), string(cases.Expired), string(cases.Discarded), string(cases.Removed), string(cases.SentAgain),
	string(cases.Superseded), anyState,
}

// StateNames returns the valid values of [Filter.States].
func StateNames() []string { return slices.Clone(stateNames) }

// Filter selects the cases that match all of its fields. In JSON, its strings must not be empty, so that an unset
// variable in a script cannot select more cases than intended.
type Filter struct {
	Topic string `json:"topic,omitempty" query:"topic" minLength:"1"`
	// Group without Topic means the groups of that name in every topic.
	Group string `json:"group,omitempty" query:"group" minLength:"1" doc:"The groups of that name."`
	// Keys and IDs must be nil or have at least one element. An empty list never means "all".
	Keys []string `json:"keys,omitzero" query:"key,explode"`
	IDs  []int64  `json:"ids,omitzero" query:"id,explode" doc:"Up to 1000 case ids."`
	// States lists states, outcomes or "all". The default is waiting, stuck and dead, or all if Keys or IDs is set.
	States []string `json:"states,omitempty" query:"state,explode" doc:"States, outcomes or all. The default is waiting, stuck and dead or, with keys or ids, all."`
	// Cause is the full text of a cause, either as a case stores it or with a * in place of each id.
	Cause string `json:"cause,omitempty" query:"cause" minLength:"1" doc:"A whole cause, with its ids masked or not."`
	// CauseContains is a part of a cause. The match is case-insensitive.
	CauseContains string `json:"cause_contains,omitempty" query:"cause_contains" minLength:"1"`
	// Since (inclusive) and Until (exclusive) limit the time at which a case was opened.
	Since time.Time `json:"since,omitzero" query:"since" doc:"Cases opened then or later."`
	Until time.Time `json:"until,omitzero" query:"until" doc:"Cases opened before then."`
	// UntouchedSince keeps an operation from repeating or undoing what somebody has done since that time.
	UntouchedSince time.Time `json:"untouched_since,omitzero" query:"untouched_since" doc:"Cases that nobody has replayed or discarded since then."`
}

// Query returns f as a URL's parameters.
func (f Filter) Query() url.Values {
	q := url.Values{"key": f.Keys, "state": f.States}
	for _, id := range f.IDs {
		q.Add("id", strconv.FormatInt(id, 10))
	}
	for name, text := range map[string]string{"topic": f.Topic, "group": f.Group, "cause": f.Cause, "cause_contains": f.CauseContains} {
		if text != "" {
			q.Set(name, text)
		}
	}
	for name, at := range map[string]time.Time{"since": f.Since, "until": f.Until, "untouched_since": f.UntouchedSince} {
		if !at.IsZero() {
			q.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	return q
}

// NeedsCase reports whether f selects by a property that only cases have: a state, a cause, an id or a history.
func (f Filter) NeedsCase() bool {
	return len(f.States) > 0 && !slices.Contains(f.States, anyState) || f.Cause != "" || f.CauseContains != "" ||
		f.IDs != nil || !f.UntouchedSince.IsZero()
}

// String describes f for the audit log.
func (f Filter) String() string {
	var parts []string
	add := func(set bool, format string, value any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(f.Topic != "", "topic=%s", f.Topic)
	add(f.Group != "", "group=%s", f.Group)
	add(len(f.Keys) == 1, "key=%q", strings.Join(f.Keys[:min(len(f.Keys), 1)], ""))
	add(len(f.Keys) > 1, "keys=%d", len(f.Keys))
	add(len(f.IDs) > 0, "cases=%v", f.IDs)
	add(len(f.States) > 0, "state=%s", strings.Join(f.States, ","))
	add(f.Cause != "", "cause=%q", f.Cause)
	add(f.CauseContains != "", "cause-contains=%q", f.CauseContains)
	add(!f.Since.IsZero(), "since=%s", f.Since.Format(time.RFC3339))
	add(!f.Until.IsZero(), "until=%s", f.Until.Format(time.RFC3339))
	add(!f.UntouchedSince.IsZero(), "untouched-since=%s", f.UntouchedSince.Format(time.RFC3339))
	return strings.Join(parts, " ")
}

// Check validates f without reading the message DB.
func (f Filter) Check(maxKeys int) error {
	switch {
	case f.Keys != nil && len(f.Keys) == 0:
		return Invalidf("the list of keys is empty; name at least one")
	case f.IDs != nil && len(f.IDs) == 0 || len(f.IDs) > MaxPage:
		return Invalidf("there are %d case ids; name from 1 to %d", len(f.IDs), MaxPage)
	case len(f.Keys) > maxKeys:
		return Invalidf("there are %d keys and the limit is %d; split them", len(f.Keys), maxKeys)
	case wire.CleanCause(f.Cause) != f.Cause || wire.CleanCause(f.CauseContains) != f.CauseContains:
		return Invalidf(`a cause must be UTF-8 text of at most %d bytes; copy one from "backstop cases causes"`, wire.MaxCause)
	}
	for _, key := range f.Keys {
		if err := wire.CheckKey(key); err != nil {
			return Invalidf("key %.60q: %w", key, err)
		}
	}
	for _, state := range f.States {
		if !slices.Contains(stateNames, state) {
			return Invalidf("%.40q is not a state; write one of %s", state, strings.Join(stateNames, ", "))
		}
	}
	return CheckPeriod(f.Since, f.Until)
}
