package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/wire"
)

const (
	maxTopics = 1000
	maxGroups = 100
	day       = 24 * time.Hour
)

// SettingError describes one invalid setting in a [Spec].
type SettingError struct {
	// Path locates the setting by its keys in the configuration file, such as ["topics", "orders.paid",
	// "check_after"].
	Path []string
	// Problem gives the cause and the remedy.
	Problem string
}

func (f *SettingError) Error() string {
	parts := make([]string, len(f.Path))
	for i, part := range f.Path {
		if strings.Contains(part, ".") || wire.CheckGroup(part) != nil {
			part = strconv.Quote(part)
		}
		parts[i] = part
	}
	return strings.Join(parts, ".") + ": " + f.Problem
}

// Validate returns nil if s is valid. Otherwise it returns a [*SettingError] for each problem, joined by
// [errors.Join].
func (s Spec) Validate() error {
	s = s.WithDefaults()
	root := place{errs: new([]error)}

	upstreams := map[string]bool{}
	for _, u := range s.Upstreams {
		p := root.at("upstreams", u.Name)
		p.once(upstreams, u.Name)
		u.validate(p)
	}

	if len(s.Topics) > maxTopics {
		root.at("topics").errorf("there are %d topics, and the limit is %d; move some domains to another callback service",
			len(s.Topics), maxTopics)
	}
	topics, queues := map[string]bool{}, map[string]string{}
	for _, t := range s.Topics {
		p := root.at("topics", t.Name)
		p.once(topics, t.Name)
		if t.Upstream != "" && !upstreams[t.Upstream] {
			p.at("upstream").errorf("there is no upstream %q; add it under upstreams, "+
				"or leave this out if the topic has no loader", t.Upstream)
		}
		t.validate(p)
		t.validateAdopted(p, queues)
		t.validatePack(p)
	}
	return errors.Join(*root.errs...)
}

func (u Upstream) validate(p place) {
	if wire.CheckGroup(u.Name) != nil {
		p.errorf("not a valid upstream name; write up to %d letters, digits, dots, - and _, such as shop", wire.MaxName)
	}
	// Errors never include the URL, because a malformed URL may contain a password anywhere.
	switch base := settings.HTTPURL(u.URL); {
	case base == nil:
		p.at("url").errorf("not an HTTP URL; write one such as http://127.0.0.1:8081")
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		p.at("url").errorf("a user, query or fragment is not allowed here; give the secret as the token")
	case u.Token == "" && !settings.IsLoopback(base.Host):
		p.at("token_env").errorf("an upstream on another machine needs a token; set the one that its resend endpoint expects")
	}
	if !settings.IsToken(u.Token) {
		p.at("token_env").errorf("the token holds a space, a line break or a non-ASCII character; remove it")
	}
	within(p.at("timeout"), u.Timeout, 100*time.Millisecond, 5*time.Minute)
	within(p.at("rate"), u.Rate, 1, 10_000_000)
	within(p.at("batch"), u.Batch, 1, wire.MaxResendKeys)
}

func (t Topic) validate(p place) {
	p.check(wire.CheckTopic(t.Name))
	within(p.at("check_after"), t.CheckAfter, 100*time.Millisecond, day)
	within(p.at("max_resends"), *t.MaxResends, 0, 1000)
	within(p.at("backoff", "first"), t.Backoff.First, 10*time.Millisecond, day)
	within(p.at("backoff", "factor"), t.Backoff.Factor, 1, 100)
	within(p.at("backoff", "max"), t.Backoff.Max, min(t.Backoff.First, day), day)

	if len(t.Groups) > maxGroups {
		p.at("groups").errorf("there are %d groups, and the limit is %d; use Watch in processes that only need a copy",
			len(t.Groups), maxGroups)
	}
	groups := map[string]bool{}
	for _, g := range t.Groups {
		p := p.at("groups", g.Name)
		p.once(groups, g.Name)
		p.check(wire.CheckGroup(g.Name))
		if g.TTL != 0 {
			within(p.at("ttl"), g.TTL, 100*time.Millisecond, 365*day)
		}
	}
}

// place is a position in the spec, for which errors can be recorded.
type place struct {
	path []string
	errs *[]error
}

func (p place) at(more ...string) place {
	p.path = slices.Concat(p.path, more)
	return p
}

func (p place) errorf(format string, args ...any) {
	*p.errs = append(*p.errs, &SettingError{Path: p.path, Problem: fmt.Sprintf(format, args...)})
}

func (p place) check(err error) {
	if err != nil {
		p.errorf("%v", err)
	}
}

func (p place) once(seen map[string]bool, name string) {
	if seen[name] {
		p.errorf("is listed twice; remove one")
	}
	seen[name] = true
}

func within[T cmp.Ordered](p place, v, low, high T) {
	if cmp.Less(v, low) || v > high { // cmp.Less also catches NaN
		p.errorf("%s is out of range; write a value from %s to %s", asWritten(v), asWritten(low), asWritten(high))
	}
}

// asWritten formats a value as one would write it in backstop.yaml.
func asWritten[T cmp.Ordered](v T) string {
	if d, ok := any(v).(time.Duration); ok {
		return settings.FormatDuration(d)
	}
	return fmt.Sprint(v)
}
