package topology_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/topology"
)

func ExampleSpec_Validate() {
	spec := topology.Spec{Topics: []topology.Topic{
		{Name: "orders.paid", Upstream: "shop", Groups: []topology.Group{{Name: "billing"}}, CheckAfter: time.Millisecond},
	}}
	fmt.Println(spec.Validate())
	fmt.Println(topology.Queue("orders.paid", "billing"))
	// Output:
	// topics."orders.paid".upstream: there is no upstream "shop"; add it under upstreams, or leave this out if the topic has no loader
	// topics."orders.paid".check_after: 1ms is out of range; write a value from 100ms to 1d
	// backstop:orders.paid:billing
}

func TestZeroResendsIsNotTheDefault(t *testing.T) {
	spec := topology.Spec{Topics: []topology.Topic{{Name: "a"}, {Name: "b", MaxResends: new(0)}}}
	full := spec.WithDefaults()
	if a, b := *full.Topics[0].MaxResends, *full.Topics[1].MaxResends; a != 30 || b != 0 {
		t.Errorf("got %d and %d resends, want 30 and 0", a, b)
	}
	if spec.Topics[0].MaxResends != nil {
		t.Error("WithDefaults changed the caller's spec")
	}
}

func TestValidateNamesEachErrorAndNoSecret(t *testing.T) {
	topic := func(t topology.Topic) topology.Spec { return topology.Spec{Topics: []topology.Topic{t}} }
	upstream := func(url, token string) topology.Spec {
		return topology.Spec{Upstreams: []topology.Upstream{{Name: "shop", URL: url, Token: token}}}
	}
	for _, tc := range []struct {
		spec topology.Spec
		want string
	}{
		{topic(topology.Topic{Name: "orders:paid"}), "not a topic name"},
		{topic(topology.Topic{Name: "orders..paid"}), "not a topic name"},
		{topic(topology.Topic{Name: strings.Repeat("a", 101)}), "not a topic name"},
		{topic(topology.Topic{Name: "a", Groups: []topology.Group{{Name: "b c"}}}), "not a group name"},
		{topic(topology.Topic{Name: "a", Groups: []topology.Group{{Name: "b"}, {Name: "b"}}}), "topics.a.groups.b: is listed twice"},
		{topic(topology.Topic{Name: "a", MaxResends: new(-1)}), "max_resends"},
		{topic(topology.Topic{Name: "a", Backoff: topology.Backoff{Factor: math.NaN()}}), "backoff.factor"},
		{topic(topology.Topic{Name: "a", Backoff: topology.Backoff{First: time.Minute, Max: time.Second}}), "backoff.max"},
		{upstream("127.0.0.1:8081", ""), "not an HTTP URL"},
		{upstream("http://user:hunter2@%zz", ""), "not an HTTP URL"},
		{upstream("http://user:hunter2@localhost", ""), "give the secret as the token"},
		{upstream("http://shop.example", ""), "needs a token"},
		{upstream("http://shop.example", "hunter2\n"), "line break"},
	} {
		if err := tc.spec.Validate(); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, tc.want)
		}
	}
	if err := upstream("http://[::1]:8081/base", "").Validate(); err != nil {
		t.Errorf("a loopback upstream needs no token, but got %v", err)
	}
}
