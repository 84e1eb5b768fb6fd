package msgdb_test

import (
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/topology"
)

func TestOnlyNewTopicsAndGroupsWithoutAdoptedNamesAreAdditions(t *testing.T) {
	t.Parallel()
	type groups = []topology.Group
	row := func(t topology.Topic) *msgdb.Topic {
		return msgdb.NewTopics(topology.Spec{Topics: []topology.Topic{t}})[0]
	}
	a, b := topology.Group{Name: "a"}, topology.Group{Name: "b"}
	stored := row(topology.Topic{Groups: groups{a}})
	pruned, withPrunedGroup := row(topology.Topic{}), row(topology.Topic{Groups: groups{a}})
	pruned.RemovedAt, withPrunedGroup.Groups[0].RemovedAt = time.Now(), time.Now()

	for _, c := range []struct {
		stored     *msgdb.Topic
		want       topology.Topic
		adds       bool
		needsApply string
	}{
		{nil, topology.Topic{Manual: true, Groups: groups{{Name: "a", TTL: time.Hour, NoReceipts: true}}}, true, ""},
		{stored, topology.Topic{Groups: groups{a}}, false, ""},
		{stored, topology.Topic{Groups: groups{a, b}}, true, ""},
		{withPrunedGroup, topology.Topic{Groups: groups{b}}, true, ""},
		{nil, topology.Topic{Exchange: "x"}, false, "it adopts an exchange"},
		{nil, topology.Topic{Groups: groups{{Name: "a", Queue: "q"}}}, false, "group a adopts a queue"},
		{stored, topology.Topic{Groups: groups{b}}, false, "it does not have group a"},
		{stored, topology.Topic{Manual: true, Groups: groups{a, b}}, false, "the setting resend is different"},
		{stored, topology.Topic{Groups: groups{b, {Name: "a", TTL: time.Hour}}}, false, "the setting ttl of group a is different"},
		{stored, topology.Topic{Groups: groups{{Name: "a", NoReceipts: true}}}, false, "the setting receipts of group a is different"},
		{pruned, topology.Topic{}, false, "it was pruned"},
		{withPrunedGroup, topology.Topic{Groups: groups{a}}, false, "group a was pruned"},
	} {
		want := msgdb.Addition{Adds: c.adds, NeedsApply: c.needsApply}
		if got := msgdb.CompareForAddition(c.stored, row(c.want)); got != want {
			t.Errorf("%+v: got %+v, want %+v", c.want, got, want)
		}
	}
}
