//go:build slow

package relay_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/upstream"
)

func TestBackfillAndReconcileReachAnHTTPGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t, false, "")
	s.env["SHOP_TOKEN"] = s.Token
	s.write(fmt.Sprintf(`
upstreams: {shop: {url: %q, token_env: SHOP_TOKEN}}
topics:
  orders.paid: {<<: *quick, upstream: shop, groups: [{name: partner, http: *http}]}
`, s.Spec.Upstreams[0].URL))

	var paidAt sync.Map // from a key to the time of its event; neither event is ever sent
	s.goTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{
		Name: paid,
		Load: func(_ context.Context, keys []string) ([]backstop.Message[[]byte], error) {
			return messages(keys...), nil
		},
		ListKeys: func(_ context.Context, since, until time.Time) (keys []string, _ error) {
			for key, at := range paidAt.Range {
				if at := at.(time.Time); !at.Before(since) && at.Before(until) {
					keys = append(keys, key.(string))
				}
			}
			return keys, nil
		},
	})
	paidAt.Store("history", time.Now().Add(-90*time.Minute))
	s.serve()
	paidAt.Store("unsent", time.Now())

	s.command("backfill", "--config", s.file, "--topic", paid, "--group", "partner", "--since", "2h")
	group := s.Group(paid, "partner")
	s.WaitFor("reconcile to find the unsent event", func() error { // it leaves out the last check_after
		s.command("reconcile", "--config", s.file, "--topic", paid, "--since", "1m")
		if len(group.Cases()) < 2 {
			return errors.New("it has no case")
		}
		return nil
	})

	for _, key := range []string{"history", "unsent"} {
		if c := group.WaitForCase(key, "closed"); c.Outcome != "handled" {
			t.Errorf("the case of %s is %+v, want it handled", key, c)
		}
		if got := s.got("partner", key); len(got) != 1 || got[0].body != "{}" {
			t.Errorf("the requests for %s are %+v, want one with the loader's body", key, got)
		}
	}
}
